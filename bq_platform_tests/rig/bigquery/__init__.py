"""A stand-in for BigQuery: an emulator, behind a proxy that watches, refuses and misbehaves."""
