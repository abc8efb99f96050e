"""From a file's bytes to Arrow batches."""

from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, BinaryIO, get_args

from bq_platform.config.sources import FileFormat, FilesConfig
from bq_platform.config.table import TableOptions
from bq_platform.errors import BadDataError

if TYPE_CHECKING:  # a sync with nothing to load does without Arrow
    from bq_platform.schema.batch import Batch

_EXTENSIONS: dict[str, FileFormat] = {name: name for name in get_args(FileFormat)} | {
    "pq": "parquet",
    "parq": "parquet",
    "ndjson": "jsonl",
    "xlsm": "xlsx",
}


def format_of(name: str, options: FilesConfig) -> FileFormat:
    suffixes = [s for s in PurePosixPath(name.lower()).suffixes if s not in (".gz", ".gzip")]
    format_ = options.format or _EXTENSIONS.get("".join(suffixes[-1:])[1:])
    if format_ is None:
        raise BadDataError(
            f"its name does not tell its format. Set the source's `format` "
            f"({', '.join(get_args(FileFormat))}), or `exclude` the file."
        )
    return format_


def read(
    stream: BinaryIO, name: str, options: FilesConfig, table: TableOptions
) -> Iterator["Batch"]:
    """At least one batch, so that a file without rows still shows its columns.

    The table's declared columns find the header, and say which text is numbers and dates.
    """
    from bq_platform.formats.pipeline import batches

    return batches(stream, format_of(name, options), options, table)
