"""One DuckDB statement, with no ledger, checks or provenance."""

import os
import sys

import duckdb

from benchmarks.contenders import (
    API,
    DATABASE,
    DATASET,
    DATE_FORMAT,
    ENCODING,
    HEADER,
    KEY,
    KEYED_PARQUET,
    PARQUET,
    PAYMENTS,
    TABLE,
    TITLE_ROWS,
)

_KEY = ", ".join(KEY)
_PAYMENT_TYPES = dict.fromkeys(HEADER, "TEXT") | {"paid_on": "DATE"}
_SELECT = {
    API: (
        "SELECT DISTINCT ON (id) * FROM "
        "(SELECT UNNEST(data, max_depth := 2) FROM read_json({files}, sample_size=10))"
    ),
    PARQUET: "SELECT * FROM read_parquet({files})",
    KEYED_PARQUET: f"SELECT {_KEY}, MAX(cost) AS cost FROM read_parquet({{files}}) GROUP BY ALL",
    PAYMENTS: (
        "SELECT id, paid_on, payer, "
        "replace(replace(amount, ' ', ''), ',', '.')::DECIMAL(18, 2) AS amount "
        f"FROM read_csv({{files}}, delim=';', skip={TITLE_ROWS}, header=true, auto_detect=false, "
        f"columns={{types}}, dateformat='{DATE_FORMAT}')"
    ),
}


def statement(task: str, source: str, since: float | None) -> str:
    """`since` is when the warehouse was last written, if it ever was."""
    if since is None:
        rows = _SELECT[task].format(files=_literal(f"{source}/*/*"), types=_PAYMENT_TYPES)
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


def _as_utf8(source: str) -> str:
    """DuckDB reads CP1250 only with an extension that it would have to download."""
    for day in os.scandir(source):
        os.makedirs(f"utf8/{day.name}")
        for file in os.scandir(day):
            with open(file, "rb") as original, open(f"utf8/{day.name}/{file.name}", "wb") as copy:
                copy.write(original.read().decode(ENCODING).encode())
    return "utf8"


def _downloaded(url: str) -> str:
    """DuckDB speaks HTTP only with an extension, and cannot page."""
    from benchmarks.contenders.api_pages import bodies

    os.makedirs("pages/all")
    with open("pages/all/pages.jsonl", "wb") as file:
        file.writelines(body + b"\n" for body in bodies(url))
    return "pages"


def main(task: str, source: str) -> None:
    if task == PAYMENTS:
        source = _as_utf8(source)
    elif task == API:
        source = _downloaded(source)
    since = os.path.getmtime(DATABASE) if os.path.exists(DATABASE) else None
    with duckdb.connect(DATABASE) as connection:
        connection.execute(statement(task, source, since))


if __name__ == "__main__":
    main(*sys.argv[1:])
