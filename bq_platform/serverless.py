"""The entry point for Cloud Functions and Cloud Run."""
