"""Numbers and dates as people write them, into their standard text.

Each column of each file is judged on its own: the one reading that fits every value wins. Text that
fits no reading is left as it is, to become a bad row.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice

from bq_platform.config import types
from bq_platform.config.sources import FilesConfig
from bq_platform.config.table import TableOptions
from bq_platform.formats.spelling.judge import Judge
from bq_platform.formats.spelling.moments import Moments
from bq_platform.formats.spelling.numbers import Numbers
from bq_platform.schema import arrays, names
from bq_platform.schema.batch import Batch


def judges(options: FilesConfig | None, table: TableOptions) -> dict[str, Judge]:
    decimal, date_format = (options.decimal, options.date_format) if options else (None, None)
    found: dict[str, Judge] = {}
    for name, column in table.columns.items():
        if column.mask == "drop":
            continue
        if types.is_a(column.type, "INT64", "FLOAT64", "NUMERIC", "BIGNUMERIC"):
            found[name] = Numbers(name, column, column.decimal or decimal)
        elif types.is_a(column.type, "DATE", "TIME", "DATETIME", "TIMESTAMP"):
            found[name] = Moments(name, column, column.date_format or date_format)
    return found


def respelled(
    read: Callable[[], Iterator[Batch]],
    options: FilesConfig | None,
    table: TableOptions,
    given: dict[str, Judge] | None = None,
) -> Iterator[Batch]:
    by_name = judges(options, table) if given is None else given
    wanted = names.spellings(table)

    def observe(batch: Batch) -> dict[int, Callable[[], object]]:
        """For each column that needs it, a function that gives its standard text."""
        found = names.match_once(wanted, batch.rows.column_names)
        users = [at for at, *_ in found.values()]
        respell = {}
        for name, (at, *_) in found.items():
            # A column that also feeds a STRING must reach it unchanged.
            is_ours = name in by_name and users.count(at) == 1
            values = arrays.whole(batch.rows.column(at)) if is_ours else None
            if values is not None and by_name[name].concerns(values.type):
                respell[at] = by_name[name].observe(values, batch)
        return {at: function for at, function in respell.items() if function}

    batches, done = read(), 0
    while (batch := next(batches, None)) is not None:
        respell = observe(batch) if by_name else {}
        done += 1
        if any(judge.is_in_doubt for judge in by_name.values()):
            # Later rows may settle it, so look at them all before going on.
            looked_ahead = sum(observe(later) is not None for later in batches)
            for judge in by_name.values():
                judge.settle()
            batches = islice(read(), done, None) if looked_ahead else iter(())
        rows = batch.rows
        for at, function in respell.items():
            rows = rows.set_column(at, rows.column_names[at], function())
        yield replace(batch, rows=rows) if respell else batch
