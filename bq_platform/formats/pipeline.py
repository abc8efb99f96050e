"""The steps that a file goes through: decompress, parse, drop the footer, respell."""

import gzip
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from tempfile import SpooledTemporaryFile
from types import ModuleType
from typing import BinaryIO, cast

from bq_platform.config.sources import FileFormat, FilesConfig
from bq_platform.config.table import TableOptions
from bq_platform.errors import BadDataError, disk_errors
from bq_platform.formats import footer, format_of
from bq_platform.formats.spelling import Speller
from bq_platform.schema.batch import Batch, Joined
from bq_platform.schema.names import match, spellings

# Real exports shrink up to a hundredfold or so. Far beyond that, a small file could fill the disk.
MAX_EXPANSION = 250
ANY_EXPANSION_BYTES = 256 << 20
_GZIP = b"\x1f\x8b\x08"
_PARSERS = {
    **dict.fromkeys(("csv", "tsv", "txt"), "delimited"),
    **dict.fromkeys(("json", "jsonl"), "json_text"),
    "parquet": "parquet",
    "avro": "avro",
    "xlsx": "workbook",
}


class Reader:
    """For all of a source's files. Threads may share one.

    The table's declared columns find the header, and say which text is numbers and dates.
    """

    def __init__(self, options: FilesConfig, table: TableOptions) -> None:
        self._options = options
        self._table = table
        self._speller = Speller(options, table)

    def read(self, stream: BinaryIO, name: str) -> Iterator[Batch]:
        """At least one batch, so that a file without rows still shows its columns."""
        options, table = self._options, self._table
        format_ = format_of(name, options)
        parser = _parser(format_)
        is_sheet = _PARSERS[format_] in ("delimited", "workbook")
        with decompressed(stream) as content:
            # Each step may start over, when only the file's end settles how to read its start.
            def parsed() -> Iterator[Batch]:
                content.seek(0)
                found: Iterator[Batch] = parser.read(content, format_, options, table)
                if not is_sheet:
                    return found
                return footer.without_notes(map(self._with_sure_header, found), options.skip_footer)

            def standard() -> Iterator[Batch]:
                return self._speller.respelled(parsed)

            finds_total = is_sheet and options.skip_footer is None
            yield from footer.without_total(standard, table) if finds_total else standard()

    def read_joined(self, contents: Sequence[bytes], names: Sequence[str]) -> Joined | None:
        """Small files as one batch, which costs little more than one of them does.

        None, or `BadDataError`, unless `read` is sure to give each of them the same rows.
        """
        options = self._options
        format_, *others = {format_of(name, options) for name in names}
        read = getattr(_parser(format_), "read_joined", None)
        if others or not read or any(content.startswith(_GZIP) for content in contents):
            return None
        joined: Joined | None = read(contents, format_, options, self._table)
        if joined is None or (joined.batch.lines and footer.may_have_any(joined, options)):
            return None
        batch = self._speller.respelled_alike(self._with_sure_header(joined.batch))
        return Joined(batch, joined.counts) if batch else None

    def _with_sure_header(self, batch: Batch) -> Batch:
        """A first row that is data would name the columns, and no mask would find its own."""
        table = self._table
        # What `columns` says is about a transform's result.
        is_free = batch.lines is None or self._options.header_row or table.transform
        if is_free or not table.masked or match(spellings(table), batch.rows.column_names):
            return batch
        raise BadDataError(
            f"no row has a declared column's name, such as {table.masked[0]}, so it may lack a "
            "header, and masked values would load under other names. Add the header, give the "
            "columns' spellings as `from`, or set the source's `header_row`."
        )


@cache
def _parser(format_: FileFormat) -> ModuleType:
    return import_module(f"bq_platform.formats.{_PARSERS[format_]}")


@contextmanager
def decompressed(stream: BinaryIO) -> Iterator[BinaryIO]:
    """By content and not by name: a store may have taken the gzip off a `.gz` already."""
    is_gzip = stream.read(3) == _GZIP
    limit = max(ANY_EXPANSION_BYTES, MAX_EXPANSION * stream.seek(0, 2))
    stream.seek(0)
    if not is_gzip:
        yield stream
        return
    with SpooledTemporaryFile(16 << 20) as content:
        try:
            with gzip.open(stream) as compressed, disk_errors():
                while block := compressed.read(1 << 20):
                    content.write(block)
                    if content.tell() > limit:
                        raise BadDataError(
                            f"it expands to over {MAX_EXPANSION} times its size, which is the "
                            "limit. Store it uncompressed."
                        )
        except (EOFError, zlib.error, gzip.BadGzipFile):
            raise BadDataError(
                "it is not a whole gzip file. Let its writer finish, or replace it."
            ) from None
        content.seek(0)
        yield cast(BinaryIO, content)
