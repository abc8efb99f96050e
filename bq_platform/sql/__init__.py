"""Users' GoogleSQL: what it reads, and its translation for DuckDB."""
