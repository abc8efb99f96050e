"""From a file's bytes to Arrow batches."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, BinaryIO, get_args

from bq_platform.config.sources import FileFormat, FilesConfig
from bq_platform.errors import BadDataError

if TYPE_CHECKING:  # a sync with nothing to load does without Arrow
    from bq_platform.schema.batch import Batch

_EXTENSIONS = {name: name for name in get_args(FileFormat)} | {"pq": "parquet", "parq": "parquet"}


def read(
    stream: BinaryIO, name: str, options: FilesConfig, wanted: Mapping[str, Sequence[str]]
) -> Iterator["Batch"]:
    """At least one batch, so that a file without rows still shows its columns.

    `wanted` holds the spellings of the declared columns, by which a header is recognised.
    """
    format_ = options.format or _EXTENSIONS.get(PurePosixPath(name).suffix.lower()[1:])
    if format_ is None:
        raise BadDataError(
            f"its name does not tell its format. Set the source's `format` "
            f"({', '.join(get_args(FileFormat))}), or `exclude` the file."
        )
    if format_ == "parquet":
        from bq_platform.formats import parquet

        return parquet.read(stream)
    from bq_platform.formats import delimited

    return delimited.read(stream, options, wanted, "\t" if format_ == "tsv" else ",")
