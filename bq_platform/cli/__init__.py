"""The `bqp` command."""
