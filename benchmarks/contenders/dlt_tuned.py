"""dlt as an expert would write it: one Arrow table for each page of files, read on every core."""

import os
import sys
from collections.abc import Iterator
from itertools import groupby, islice
from typing import Any

import dlt
import pyarrow as pa
from dlt.common.storages.fsspec_filesystem import FileItemDict
from dlt.extract import DltResource

from benchmarks.contenders import DOWNLOADS_AT_ONCE, NAME, arrow_readers, downloads, file_changes
from benchmarks.contenders.dlt_pipeline import FILES_A_PAGE, hints, load, new_files, new_pipeline
from benchmarks.contenders.tasks import TASKS, Task

_RECORDS_A_TABLE = 50_000


@dlt.transformer
def read_pages(files: list[FileItemDict], task: Task) -> Iterator[Any]:
    paths = [file.local_file_path for file in files]
    if task.table_a_folder:
        for folder, own in groupby(sorted(paths), os.path.dirname):
            for rows in arrow_readers.read(task, list(own)):
                yield dlt.mark.with_table_name(rows, os.path.basename(folder))
        return
    for rows in arrow_readers.read(task, paths):
        if task.quarantines:
            rows, rejects = arrow_readers.split_off_bad_rows(task, rows)
            yield dlt.mark.with_table_name(rejects, f"{NAME}_rejects")
        yield rows


@dlt.resource
def read_remote(source: str, task: Task) -> Iterator[pa.Table]:
    contents = downloads.remote_files(source, _retrying_get())
    while page := list(islice(contents, FILES_A_PAGE)):
        yield from arrow_readers.read(task, page)


@dlt.resource
def read_api(url: str, task: Task) -> Iterator[pa.Table]:
    from dlt.common import json  # orjson

    pages = downloads.api_pages(url, _retrying_get(), task.requests_at_once)
    records = (record for page in pages for record in json.loadb(page)["data"])
    while some := list(islice(records, _RECORDS_A_TABLE)):
        rows = pa.Table.from_pylist(some)
        at = rows.column_names.index("updated_at")
        yield rows.set_column(at, "updated_at", rows[at].cast(pa.timestamp("us", "UTC")))


@dlt.resource
def read_with_source(source: str, paths: list[str]) -> Iterator[pa.Table]:
    import pyarrow.parquet as pq

    def named(path: str) -> pa.Table:
        rows = pq.ParquetFile(f"{source}/{path}").read()
        return rows.append_column("_source", pa.repeat(path, len(rows)))

    for first in range(0, len(paths), FILES_A_PAGE):
        yield pa.concat_tables(map(named, paths[first : first + FILES_A_PAGE]))


def _retrying_get() -> downloads.Get:
    """Through dlt's own client, which has a session for each thread."""
    from dlt.sources.helpers.requests import Client

    client = Client(
        max_connections=DOWNLOADS_AT_ONCE,
        session_attrs={"trust_env": False},  # or each request looks for proxies and a .netrc
    )
    return lambda url: client.session.get(url).content


def _with_naive_times(rows: DltResource, task: Task) -> DltResource:
    """Times that are declared naive pass through without being converted to UTC."""
    naive = {"data_type": "timestamp", "timezone": False}
    if columns := {name: dict(naive) for name, kind in task.columns.items() if kind == "DATETIME"}:
        rows.apply_hints(columns=columns)
    return rows


def tuned_rows(task: Task, source: str) -> DltResource:
    if task.format == "api":
        return read_api(source, task)
    if "://" in source:
        return read_remote(source, task)
    return _with_naive_times(new_files(source) | read_pages(task), task)


def _follow_files(task: Task, source: str) -> None:
    """Deletes, then appends: quicker than dlt's merge, though not atomic."""
    changes, pipeline = file_changes.take_changes(source), new_pipeline()

    def execute(statements: list[str]) -> None:
        if statements:
            with pipeline.sql_client() as client:
                client.execute_sql(";".join(statements))

    execute(file_changes.before_appending(task, changes))
    if changes.fresh:
        rows = _with_naive_times(read_with_source(source, changes.fresh), task)
        load(rows, f"{NAME}_raw", pipeline)
    execute(file_changes.after_appending(task, changes))


def tune() -> None:
    # The local state is intact, so there is no need to look for another in the warehouse.
    os.environ["RESTORE_FROM_DESTINATION"] = "false"
    # Loader files are read once, from the same disk.
    os.environ["DATA_WRITER__COMPRESSION"] = "none"


def main(task: Task, source: str) -> None:
    tune()
    if task.follows_files:
        _follow_files(task, source)
        return
    rows = tuned_rows(task, source)
    rows.apply_hints(**hints(task))
    load(rows)


if __name__ == "__main__":
    main(TASKS[sys.argv[1]], sys.argv[2])
