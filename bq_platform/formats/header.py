"""Finds the header among the first rows of a sheet of text."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from bq_platform.errors import BadDataError
from bq_platform.schema import names

SEARCHED_ROWS = 100


class Row(NamedTuple):
    line: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(1 for cell in self.cells if cell.strip())


class Header(NamedTuple):
    row: Row
    # Higher is likelier: declared columns found, then how well the rows below agree with it.
    score: tuple[int, float]
    doubt: str = ""

    def names(self) -> list[str]:
        if self.doubt:
            raise BadDataError(self.doubt)
        return [cell.strip() for cell in self.row.cells]


def find(
    rows: Sequence[Row], wanted: Mapping[str, Sequence[str]], at_line: int | None
) -> Header | None:
    filled = [row for row in rows if row.filled and (at_line is None or row.line >= at_line)]
    if not filled:
        return None
    if at_line is not None:
        if filled[0].line != at_line:
            return None
        candidates = filled[:1]
    else:
        candidates = filled
    best, found = candidates[0], 0
    spellings = {names.fold(spelling) for options in wanted.values() for spelling in options}
    for row in candidates if wanted else ():
        count = len(spellings.intersection(names.fold(cell) for cell in row.cells))
        if count > found:
            best, found = row, count
        if found >= len(wanted):
            break
    doubt = ""
    if not found and at_line is None:
        best, doubt = _below_titles(filled)
    below = [row for row in filled if row.line > best.line]
    agreeing = sum(len(row.cells) == len(best.cells) for row in below)
    agreement = (agreeing + 1) / (len(below) + 1) if len(best.cells) > 1 else 0
    return Header(best, (found, agreement), doubt)


def _below_titles(rows: Sequence[Row]) -> tuple[Row, str]:
    """With no declared names to go by: the first row that spans most of the table's width."""
    width = Counter(row.filled for row in rows).most_common(1)[0][0]
    first = rows[0]
    header = next(row for row in rows if row.filled * 2 > width)
    # A blank first cell is how pandas heads its index, and full rows are no titles.
    if header is first or not first.cells[0].strip() or first.filled == len(first.cells) > 1:
        return first, ""
    could_be_data = any(re.fullmatch(r"[\d\W]*\d[\d\W]*", cell) for cell in header.cells)
    could_be_one_column = len(first.cells) == 1 and header.line == first.line + 1 and width < 3
    if could_be_data or could_be_one_column:
        return header, (
            f"line {first.line} or line {header.line} could be the header. "
            "Declare the table's `columns`, or set the source's `header_row`."
        )
    return header, ""
