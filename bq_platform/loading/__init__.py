"""The road that every row takes: plan, read, conform, spool, commit."""
