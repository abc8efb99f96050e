"""The least SQL that does the job in DuckDB, with no ledger, checks or provenance."""

import os
import sys

import duckdb

from benchmarks.contenders import (
    DATABASE,
    DATASET,
    DATE_FORMAT,
    ENCODING,
    HEADER,
    TABLE,
    TITLE_ROWS,
    file_changes,
)
from benchmarks.contenders.file_changes import RAW, WINNERS, literals
from benchmarks.contenders.tasks import TASKS, Task

_TYPES = {"FLOAT64": "DOUBLE", "TIMESTAMP": "TIMESTAMPTZ"}  # DuckDB knows the other names
_SMALL_FILE_BYTES = 256 << 10
_PAYMENT_TYPES = dict.fromkeys(HEADER, "TEXT") | {"paid_on": "DATE"}


def _select(task: Task, paths: list[str]) -> str:
    files, types = f"[{literals(paths)}]", _types(task)
    match task.format:
        case "parquet" if task.keeps_highest_cost:
            return WINNERS.format(rows=f"read_parquet({files})")
        case "parquet":
            return f"FROM read_parquet({files})"
        case "csv":
            columns = dict.fromkeys(types, "TEXT") if task.quarantines else types
            return f"FROM read_csv({files}, header=true, auto_detect=false, columns={columns})"
        case "jsonl":
            columns = "" if task.has_other_columns else f", columns={types}"
            return f"FROM read_json({files}, format='newline_delimited'{columns})"
        case "xlsx":
            return "FROM sheets"
        case "api":
            return (
                "SELECT DISTINCT ON (id) * FROM "
                f"(SELECT UNNEST(data, max_depth := 2) FROM read_json({files}, sample_size=10))"
            )
    return (
        "SELECT id, paid_on, payer, "
        "replace(replace(amount, ' ', ''), ',', '.')::DECIMAL(18, 2) AS amount "
        f"FROM read_csv({files}, delim=';', skip={TITLE_ROWS}, header=true, auto_detect=false, "
        f"columns={_PAYMENT_TYPES}, dateformat='{DATE_FORMAT}')"
    )


def _types(task: Task) -> dict[str, str]:
    return {name: _TYPES.get(type_, type_) for name, type_ in task.columns.items()}


def _first_load(task: Task, source: str) -> list[str]:
    if task.table_a_folder:
        return [
            f"CREATE TABLE {DATASET}.{folder.name} AS {_select(task, [f'{folder.path}/*'])}"
            for folder in os.scandir(source)
        ]
    rows = _select(task, [f"{source}/*/*"])
    if not task.quarantines:
        return [f"CREATE TABLE {TABLE} AS {rows}"]
    casts = {name: f"TRY_CAST({name} AS {type_})" for name, type_ in _types(task).items()}
    good = " AND ".join(f"({name} IS NULL OR {cast} IS NOT NULL)" for name, cast in casts.items())
    typed = ", ".join(f"{cast} AS {name}" for name, cast in casts.items())
    return [
        f"CREATE TEMP TABLE text AS SELECT *, {good} AS good {rows}",
        f"CREATE TABLE {TABLE} AS SELECT {typed} FROM text WHERE good",
        f"CREATE TABLE {TABLE}_rejects AS FROM text WHERE NOT good",
    ]


def _later_load(task: Task, source: str, since: float) -> list[str]:
    new = [file.path for file in _files(source) if file.stat().st_mtime > since]
    if not new:
        return []
    rows = _select(task, new)
    return [file_changes.merge(rows) if task.key else f"INSERT INTO {TABLE} {rows}"]


def _following_files(task: Task, source: str) -> list[str]:
    changes = file_changes.take_changes(source)
    files = literals(f"{source}/{path}" for path in changes.fresh)
    rows = f"SELECT *, filename[{len(source) + 2}:] AS _source FROM read_parquet([{files}])"
    append = f"CREATE TABLE {RAW} AS" if changes.is_first_load else f"INSERT INTO {RAW}"
    return [
        *file_changes.before_appending(task, changes),
        *([f"{append} {rows}"] if changes.fresh else []),
        *file_changes.after_appending(task, changes),
    ]


def _files(source: str) -> list[os.DirEntry[str]]:
    return [file for day in os.scandir(source) for file in os.scandir(day)]


def _as_utf8(source: str) -> str:
    """DuckDB reads CP1250 only with an extension that it would have to download."""
    os.makedirs("utf8/all")
    for number, file in enumerate(_files(source)):
        with open(file, "rb") as original, open(f"utf8/all/{number}.csv", "wb") as copy:
            copy.write(original.read().decode(ENCODING).encode())
    return "utf8"


def _with_small_files_joined(source: str) -> str:
    """DuckDB spends longer on opening a small CSV file than on reading it."""
    files = _files(source)
    if files[0].stat().st_size > _SMALL_FILE_BYTES:
        return source
    os.makedirs("joined/all")
    with open("joined/all/rows.csv", "wb") as joined:
        for number, file in enumerate(files):
            with open(file, "rb") as original:
                if number:
                    original.readline()
                joined.write(original.read())
    return "joined"


def _downloaded(task: Task, source: str) -> str:
    """DuckDB speaks HTTP only with an extension, and cannot page."""
    from benchmarks.contenders.downloads import api_pages, bare_get, remote_files

    os.makedirs("downloads/all")
    if task.format == "api":
        pages = api_pages(source, bare_get, task.requests_at_once)
        with open("downloads/all/pages.jsonl", "wb") as file:
            file.writelines(page + b"\n" for page in pages)
    else:
        for number, content in enumerate(remote_files(source, bare_get)):
            with open(f"downloads/all/{number}.{task.format}", "wb") as file:
                file.write(content)
    return "downloads"


def main(task: Task, source: str) -> None:
    if task.format == "payments":
        source = _as_utf8(source)
    elif "://" in source:
        source = _downloaded(task, source)
    if task.format == "csv":
        source = _with_small_files_joined(source)
    if task.follows_files:
        statements = _following_files(task, source)
    elif os.path.exists(DATABASE):
        statements = _later_load(task, source, since=os.path.getmtime(DATABASE))
    else:
        statements = _first_load(task, source)
    with duckdb.connect(DATABASE) as connection:
        if task.format == "xlsx":  # DuckDB's own reader is an extension too
            from benchmarks.contenders.arrow_readers import read

            connection.register("sheets", next(read(task, [file.path for file in _files(source)])))
        schema = f"CREATE SCHEMA IF NOT EXISTS {DATASET}"
        connection.execute(";".join(["BEGIN", schema, *statements, "COMMIT"]))


if __name__ == "__main__":
    main(TASKS[sys.argv[1]], sys.argv[2])
