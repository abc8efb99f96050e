"""From a file's bytes to Arrow batches."""

from posixpath import splitext
from typing import get_args

from bq_platform.config.sources import FileFormat, FilesConfig
from bq_platform.errors import BadDataError

_EXTENSIONS: dict[str, FileFormat] = {name: name for name in get_args(FileFormat)} | {
    "pq": "parquet",
    "parq": "parquet",
    "ndjson": "jsonl",
    "xlsm": "xlsx",
}


def format_of(name: str, options: FilesConfig) -> FileFormat:
    stem = name.lower().removesuffix(".gz").removesuffix(".gzip")
    format_ = options.format or _EXTENSIONS.get(splitext(stem)[1][1:])
    if format_ is None:
        raise BadDataError(
            f"its name does not tell its format. Set the source's `format` "
            f"({', '.join(get_args(FileFormat))}), or `exclude` the file."
        )
    return format_
