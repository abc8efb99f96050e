"""Reads and conforms units, several at a time. Nothing here touches the table's state."""

import os
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field

from bq_platform.errors import BadDataError, ReadError, counted
from bq_platform.ledger import Entry
from bq_platform.loading import staging
from bq_platform.loading.job import Job
from bq_platform.loading.spool import Spool
from bq_platform.schema.batch import Batch
from bq_platform.schema.columns import Schema, merge
from bq_platform.schema.conform import Conformer, align

_UNIT_MEMORY_BYTES = 16 << 20
# Below this, a unit's time is mostly Python's, and a second thread would only fight for it.
_WORTH_A_THREAD_BYTES = 64 << 10
_MAX_THREADS = 4


@dataclass
class Outcome:
    """A unit's rows, ready to commit, or the error that keeps them out."""

    checksum: str
    schema: Schema = ()
    rows: Spool = field(default_factory=lambda: Spool(_UNIT_MEMORY_BYTES))
    rejects: Spool = field(default_factory=lambda: Spool(_UNIT_MEMORY_BYTES))
    records: int = 0
    loaded: int = 0
    rejected: int = 0
    first_reject: str = ""
    error: BadDataError | ReadError | None = None

    def close(self) -> None:
        self.rows.close()
        self.rejects.close()


def read_units(job: Job, units: Sequence[Entry]) -> Iterator[Outcome]:
    """One outcome for each unit, in order."""
    conformer = Conformer(job.table)
    threads = min(_MAX_THREADS, os.cpu_count() or 1, len(units))
    is_small = sum(unit.size for unit in units) < _WORTH_A_THREAD_BYTES * len(units)
    if threads < 2 or is_small or job.transform:  # a user's function need not be thread-safe
        yield from (_read(job, conformer, unit) for unit in units)
        return
    pool = ThreadPoolExecutor(threads, thread_name_prefix="bqp-read")
    ahead: deque[Future[Outcome]] = deque()
    try:
        for unit in units:
            ahead.append(pool.submit(_read, job, conformer, unit))
            if len(ahead) > threads:
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
        for future in ahead:
            if not future.cancelled() and not future.exception():
                future.result().close()


def check_fits(spool: Spool, schema: Schema) -> None:
    """Raises if a column that has been widened would change one of the spooled values."""
    for _, table in spool:
        align(table, schema)


def _read(job: Job, conform: Conformer, unit: Entry) -> Outcome:
    outcome = Outcome(unit.checksum)
    try:
        with job.source.read(unit) as reading:
            outcome.checksum = reading.checksum
            _conform_all(job, conform, _counting(reading.batches, outcome), outcome)
    except (BadDataError, ReadError) as error:
        outcome.close()
        outcome.error = error
    return outcome


def _counting(batches: Iterable[Batch], outcome: Outcome) -> Iterator[Batch]:
    for batch in batches:
        outcome.records += batch.records
        yield batch


def _conform_all(job: Job, conform: Conformer, batches: Iterator[Batch], outcome: Outcome) -> None:
    if job.transform:
        from bq_platform.loading.transform import transformed

        batches = transformed(batches, job.transform, bool(job.table.masked))
    expected, widened = 0, False
    for batch in batches:
        expected += batch.records
        result = conform(batch)
        if result.rejects:
            outcome.first_reject = outcome.first_reject or result.rejects[0].describe(batch.place)
            if job.table.on_bad_row == "hold":
                more = len(result.rejects) - 1
                also = f" (At least {counted(more, 'more bad row')}.)" if more else ""
                raise BadDataError(outcome.first_reject + also)
            outcome.rejects.append(staging.rejects_table(result.rejects))
        widened |= outcome.schema not in ((), result.schema)
        outcome.schema = merge(outcome.schema or result.schema, result.schema)
        outcome.rows.append(result.rows)
        outcome.loaded += result.rows.num_rows
        outcome.rejected += len(result.rejects)
    if widened:
        check_fits(outcome.rows, outcome.schema)
    if outcome.loaded + outcome.rejected != expected:
        raise AssertionError(f"{expected} rows were read, and not all of them are accounted for")
