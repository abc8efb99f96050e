"""Firestore collections, as the rows of a changelog."""
