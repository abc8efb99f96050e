"""One DuckDB statement, with no ledger, checks or provenance."""

import os
import sys

import duckdb

from benchmarks.contenders import DATABASE, DATASET, KEY, KEYED_PARQUET, PARQUET, TABLE

_KEY = ", ".join(KEY)
_SELECT = {
    PARQUET: "SELECT * FROM read_parquet({files})",
    KEYED_PARQUET: f"SELECT {_KEY}, MAX(cost) AS cost FROM read_parquet({{files}}) GROUP BY ALL",
}


def statement(task: str, source: str, since: float | None) -> str:
    """`since` is when the warehouse was last written, if it ever was."""
    if since is None:
        rows = _SELECT[task].format(files=_literal(f"{source}/*/*"))
        return f"CREATE SCHEMA {DATASET}; CREATE TABLE {TABLE} AS {rows}"
    files = (file for day in os.scandir(source) for file in os.scandir(day))
    new = [_literal(file.path) for file in files if file.stat().st_mtime > since]
    if not new:
        return "SELECT 1"
    rows = _SELECT[task].format(files=f"[{', '.join(new)}]")
    if task != KEYED_PARQUET:
        return f"INSERT INTO {TABLE} {rows}"
    return (
        f"MERGE INTO {TABLE} AS stored USING ({rows}) AS arriving USING ({_KEY}) "
        "WHEN MATCHED AND arriving.cost > stored.cost THEN UPDATE SET cost = arriving.cost "
        "WHEN NOT MATCHED THEN INSERT"
    )


def _literal(text: str) -> str:
    """Not a bound parameter, because binding one imports pandas."""
    return "'" + text.replace("'", "''") + "'"


def main(task: str, source: str) -> None:
    since = os.path.getmtime(DATABASE) if os.path.exists(DATABASE) else None
    with duckdb.connect(DATABASE) as connection:
        connection.execute(statement(task, source, since))


if __name__ == "__main__":
    main(*sys.argv[1:])
