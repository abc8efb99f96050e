"""dlt as an expert would write it: one Arrow table for each page of files, read on every core."""

import os
import sys
from collections.abc import Iterator

import dlt
import pyarrow as pa
import pyarrow.parquet as pq
from dlt.common.storages.fsspec_filesystem import FileItemDict
from dlt.extract import DltResource

from benchmarks.contenders.dlt_pipeline import hints, load, new_files


@dlt.transformer
def read_pages(files: list[FileItemDict]) -> Iterator[pa.Table]:
    yield pq.read_table([file.local_file_path for file in files], partitioning=None)


def tuned_rows(source: str) -> DltResource:
    # The local state is intact, so there is no need to look for another in the warehouse.
    os.environ["RESTORE_FROM_DESTINATION"] = "false"
    rows = new_files(source) | read_pages
    # Times that are declared naive pass through without being converted to UTC.
    rows.apply_hints(columns={"dt": {"data_type": "timestamp", "timezone": False}})
    return rows


def main(task: str, source: str) -> None:
    rows = tuned_rows(source)
    rows.apply_hints(**hints(task))
    load(rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
