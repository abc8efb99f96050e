"""Currency rates by day, from one of several providers."""
