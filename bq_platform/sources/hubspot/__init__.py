"""HubSpot's CRM, through its dated API."""
