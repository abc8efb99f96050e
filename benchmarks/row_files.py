"""Any shape of rows, in any format, as one file or as many."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import timedelta
from math import ceil
from pathlib import Path
from typing import Self

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from benchmarks.contenders import NAME
from benchmarks.data import FIRST_DAY, SEED, Dataset
from benchmarks.shapes import SHAPES, with_times_as_text

_ROW_GROUP_ROWS = 1_000_000  # about what Arrow writes unless told otherwise
_FILES_A_DAY = 50


@dataclass(frozen=True)
class RowFiles(Dataset):
    """Files at `<day>/<number>.<format>`."""

    shape: str
    format: str
    files: int
    rows: int

    def scaled(self, factor: float) -> Self:
        files = ceil(self.files * factor)
        rows = round(self.files * self.rows * factor / files)
        return replace(self, files=files, rows=max(rows, min(self.rows, 100)))

    def describe(self) -> str:
        kind, rows = _FORMATS[self.format][1], f"{self.rows:,} {SHAPES[self.shape][1]}"
        if self.files == 1:
            return f"one {kind} file of {rows}"
        return f"{self.files:,} {kind} files × {rows}"

    def write(self, folder: Path) -> None:
        for number in range(self.files):
            file = folder / self._folder(number) / f"{number:06}.{self.format}"
            file.parent.mkdir(parents=True, exist_ok=True)
            _FORMATS[self.format][0](self._parts(number), file)

    def _folder(self, number: int) -> str:
        return str(FIRST_DAY + timedelta(days=number // _FILES_A_DAY))

    def _parts(self, number: int) -> Iterator[pa.Table]:
        end = (number + 1) * self.rows
        for first in range(end - self.rows, end, _ROW_GROUP_ROWS):
            ids = np.arange(first, min(first + _ROW_GROUP_ROWS, end))
            yield SHAPES[self.shape][0](np.random.default_rng([SEED, first]), ids)


@dataclass(frozen=True)
class TableFolders(RowFiles):
    """Each file in a folder of its own, which names its table."""

    def describe(self) -> str:
        return f"{super().describe()}, each into a table of its own"

    def _folder(self, number: int) -> str:
        return f"{NAME}_{number:03}"


def _write_parquet(parts: Iterator[pa.Table], file: Path) -> None:
    first = next(parts)
    with pq.ParquetWriter(file, first.schema) as writer:
        writer.write_table(first)
        for part in parts:
            writer.write_table(part)


def _write_csv(parts: Iterator[pa.Table], file: Path) -> None:
    """Quotes only what needs it, as most programs do. Arrow's own writer quotes all text."""
    with file.open("w", encoding="utf-8", newline="") as stream:
        for number, part in enumerate(map(with_times_as_text, parts)):
            if number == 0:
                print(",".join(part.column_names), file=stream)
            lines = pc.binary_join_element_wise(*map(_csv_cells, part.columns), ",")
            print("\n".join(lines.to_pylist()), file=stream)


def _csv_cells(values: pa.ChunkedArray) -> pa.ChunkedArray:
    text = values.cast(pa.string()).fill_null("")
    needs_quotes = pc.match_substring_regex(text, '[,"\n]')
    if not pc.any(needs_quotes).as_py():
        return text
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")
    return pc.if_else(needs_quotes, quoted, text)


def _write_jsonl(parts: Iterator[pa.Table], file: Path) -> None:
    encoder = msgspec.json.Encoder(decimal_format="number")
    with file.open("wb") as stream:
        for part in map(with_times_as_text, parts):
            stream.write(encoder.encode_lines(part.to_pylist()))


def _write_xlsx(parts: Iterator[pa.Table], file: Path) -> None:
    from xlsxwriter import Workbook

    rows = pa.concat_tables(parts)
    options = {"default_date_format": "yyyy-mm-dd hh:mm:ss", "remove_timezone": True}
    with Workbook(file, options) as workbook:
        sheet = workbook.add_worksheet()
        sheet.write_row(0, 0, rows.column_names)
        for number, row in enumerate(rows.to_pylist(), 1):
            sheet.write_row(number, 0, row.values())


_FORMATS = {
    "parquet": (_write_parquet, "Parquet"),
    "csv": (_write_csv, "CSV"),
    "jsonl": (_write_jsonl, "JSON Lines"),
    "xlsx": (_write_xlsx, "xlsx"),
}
