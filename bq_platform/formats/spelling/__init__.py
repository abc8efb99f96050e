"""Numbers and dates as people write them, into their standard text.

Each column of each file is judged on its own: the one reading that fits every value wins. Text that
fits no reading is left as it is, to become a bad row.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice

import pyarrow as pa

from bq_platform.config import types
from bq_platform.config.sources import FilesConfig
from bq_platform.config.table import TableOptions
from bq_platform.formats.spelling.judge import Judge
from bq_platform.formats.spelling.moments import Moments
from bq_platform.formats.spelling.numbers import Numbers
from bq_platform.schema import arrays, names
from bq_platform.schema.batch import Batch

Judges = dict[str, Judge]  # by column


class Speller:
    """For all of a table's files. Threads may share one."""

    def __init__(self, options: FilesConfig | None, table: TableOptions) -> None:
        self._options = options
        self._table = table
        self._wanted = names.spellings(table)
        self._typed: pa.Schema | None = None  # the latest schema that had nothing to respell

    def judges(self) -> Judges:
        """Fresh ones, for one file."""
        options = self._options
        decimal, date_format = (options.decimal, options.date_format) if options else (None, None)
        found: Judges = {}
        for name, column in self._table.columns.items():
            if column.mask == "drop":
                continue
            if types.is_a(column.type, "INT64", "FLOAT64", "NUMERIC", "BIGNUMERIC"):
                found[name] = Numbers(name, column, column.decimal or decimal)
            elif types.is_a(column.type, "DATE", "TIME", "DATETIME", "TIMESTAMP"):
                found[name] = Moments(name, column, column.date_format or date_format)
        return found

    def respelled(
        self, read: Callable[[], Iterator[Batch]], judges: Judges | None = None
    ) -> Iterator[Batch]:
        batches, done = read(), 0
        while (batch := next(batches, None)) is not None:
            done += 1
            if self._typed is not None and batch.rows.schema.equals(self._typed):
                yield batch
                continue
            judges = judges or self.judges()
            respell = self._observe(batch, judges)
            if any(judge.is_in_doubt for judge in judges.values()):
                # Later rows may settle it, so look at them all before going on.
                looked_ahead = sum(self._observe(later, judges) is not None for later in batches)
                for judge in judges.values():
                    judge.settle()
                batches = islice(read(), done, None) if looked_ahead else iter(())
            rows = batch.rows
            for at, function in respell.items():
                rows = rows.set_column(at, rows.field(at).name, function())
            yield replace(batch, rows=rows) if respell else batch

    def respelled_alike(self, batch: Batch) -> Batch | None:
        """For the rows of several files. None if one file's values might speak for another's."""
        judges = self.judges()
        result = next(self.respelled(lambda: iter([batch]), judges))
        concerned = self._concerned(batch, judges).items()
        columns = ((judge, arrays.whole(batch.rows.column(at))) for at, judge in concerned)
        return result if all(judge.is_alike_in_any_part(v, batch) for judge, v in columns) else None

    def _observe(self, batch: Batch, judges: Judges) -> dict[int, Callable[[], pa.Array]]:
        """For each column that needs it, a function that gives its standard text."""
        respell = {
            at: judge.observe(arrays.whole(batch.rows.column(at)), batch)
            for at, judge in self._concerned(batch, judges).items()
        }
        if not respell:
            self._typed = batch.rows.schema
        return {at: function for at, function in respell.items() if function}

    def _concerned(self, batch: Batch, judges: Judges) -> dict[int, Judge]:
        schema = batch.rows.schema
        found = {
            name: at for name, (at, *_) in names.match_once(self._wanted, schema.names).items()
        }
        users = Counter(found.values())  # a column that also feeds a STRING must reach it unchanged
        return {
            at: judges[name]
            for name, at in found.items()
            if name in judges and users[at] == 1 and judges[name].concerns(schema.field(at).type)
        }
