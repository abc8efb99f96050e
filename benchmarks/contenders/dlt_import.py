"""dlt handing Parquet files to the warehouse unread: its quickest way with a few large ones."""

import sys
from collections.abc import Iterator
from typing import Any

import dlt
import pyarrow.parquet as pq
from dlt.common.storages.fsspec_filesystem import FileItemDict

from benchmarks.contenders.dlt_pipeline import load, new_files
from benchmarks.contenders.dlt_tuned import tune


@dlt.transformer
def import_files(files: list[FileItemDict]) -> Iterator[Any]:
    for path in (file.local_file_path for file in files):
        yield dlt.mark.with_file_import(path, "parquet", hints=pq.read_schema(path).empty_table())


if __name__ == "__main__":
    tune()
    load(new_files(sys.argv[2]) | import_files)
