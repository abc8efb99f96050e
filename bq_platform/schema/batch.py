"""What sources hand over: Arrow rows as they were found, and the rows that could not be read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import pyarrow as pa

from bq_platform.schema import arrays
from bq_platform.schema.names import fold

MAX_SHOWN = 200
_FIRST_NUMBERS = pa.arange(1, 4097)  # shared by small files, which come by the thousand


class BadRow(NamedTuple):
    line: int
    column: str | None
    value: str | None
    reason: str
    first_field: str | None = None  # of a row that has no other, as a note below the data

    def describe(self, place: str) -> str:
        parts = [f"{place} {self.line}"]
        if self.column:
            parts.append(f"column {self.column}")
        if self.value is not None:
            more = "…" if len(self.value) > MAX_SHOWN else ""
            parts.append(f"value {self.value[:MAX_SHOWN]!r}{more}")
        return f"{', '.join(parts)}: {self.reason}"


@dataclass(frozen=True)
class Batch:
    rows: pa.Table
    # Each row's position among the unit's records, from 1.
    numbers: pa.Array
    # For text files, the line on which each row starts.
    lines: pa.Array | None = None
    unreadable: Sequence[BadRow] = ()
    delimiter: str | None = None  # empty for a sheet's cells; None for a format made by programs
    # A column without values may be absent, as in JSON. Only all of a unit's batches can tell.
    is_sparse: bool = False

    @classmethod
    def joined(cls, batches: Sequence["Batch"]) -> "Batch":
        """Batches of one schema, none with unreadable rows."""
        lines = [batch.lines for batch in batches if batch.lines is not None]
        return cls(
            pa.concat_tables([batch.rows for batch in batches]),
            pa.concat_arrays([batch.numbers for batch in batches]),
            pa.concat_arrays(lines) if lines else None,
            is_sparse=batches[0].is_sparse,
        )

    @property
    def records(self) -> int:
        return int(self.rows.num_rows) + len(self.unreadable)

    @property
    def place(self) -> str:
        return "row" if self.lines is None else "line"

    def with_constants(self, constants: Mapping[str, str | None]) -> "Batch":
        """Add values that hold for every row. A column of the same name wins over them."""
        rows = self.rows
        for name, value in constants.items():
            if fold(name) not in map(fold, self.rows.column_names):
                rows = rows.append_column(name, pa.repeat(arrays.strings([value])[0], len(rows)))
        return replace(self, rows=rows)


def numbered(rows: pa.Table, after: int) -> Batch:
    count = rows.num_rows
    is_small = after + count <= len(_FIRST_NUMBERS)
    return Batch(
        rows,
        _FIRST_NUMBERS.slice(after, count) if is_small else pa.arange(after + 1, after + 1 + count),
    )
