"""Checks of a table against its ledger and its source. Dagster and `bqp verify` share them."""

from collections.abc import Callable
from dataclasses import dataclass, field

from bq_platform.config.names import TableName
from bq_platform.errors import BadDataError, ReadError, counted
from bq_platform.loading.job import Job, Options
from bq_platform.loading.report import Hold
from bq_platform.sources.base import Window
from bq_platform.warehouse.base import Stored, Warehouse

_NOT_LOADED = "the table is not ready. Run `bqp sync`."


@dataclass(frozen=True)
class Check:
    name: str
    faults: list[str]
    figures: dict[str, int] = field(default_factory=dict)


def verify(job: Job) -> list[Check]:
    checks = [matches_source(job), row_counts(job.name, job.warehouse)]
    if job.table.key:
        checks.append(unique_key(job.name, job.warehouse))
    return checks


def matches_source(job: Job) -> Check:
    """Nothing is pending or held, and each unit has as many records as were accounted for."""
    survey = job.survey(Options())
    plan = survey.plan
    faults = [*(str(Hold(e.source, e.reason)) for e in plan.held), *plan.problems]
    pending = [change for change in plan.changes if change.action != "note"]
    faults += [f"{c.source} is pending ({c.action}). Run `bqp sync`." for c in pending]
    outdated = {entry.unit_id for change in pending for entry in change.removes}
    records = 0
    for unit in survey.entries:
        try:
            count = None if unit.unit_id in outdated else job.source.count(unit)
        except (BadDataError, ReadError) as error:
            faults.append(f"{unit.source} could not be counted: {error}")
            continue
        records += count or 0
        accounted = unit.records if job.transform else unit.rows + unit.rejected
        if count not in (None, accounted):
            faults.append(
                f"{unit.source} has {counted(count or 0, 'row')}, and {accounted:,} were loaded. "
                "Run `bqp sync --reload`."
            )
    return Check("matches_source", faults, {"source_rows": records})


def row_counts(name: TableName, warehouse: Warehouse, days: Window = Window()) -> Check:
    """The table has exactly the rows that the ledger lists, unit by unit."""

    def check(stored: Stored) -> Check:
        if stored.head is None or stored.unfinished:
            return Check("row_counts", [_NOT_LOADED])
        table = name.rows(bool(stored.head.dedupe))
        counts = dict(
            warehouse.fetch(warehouse.sql.count_by_unit(table, days.first, days.last), name)
        )
        units = [unit for unit in stored.ledger.stored if unit.day in days]
        figures = {"expected": sum(unit.rows for unit in units), "found": sum(counts.values())}
        remedy = "Run `bqp sync --reload`."
        faults = [
            f"{unit.source} gave {counted(unit.rows, 'row')}, and {table} has {found:,}. {remedy}"
            for unit in units
            if (found := counts.pop(unit.unit_id, 0)) != unit.rows
        ]
        if counts:
            strays = counted(sum(counts.values()), "row")
            faults.append(f"{table} has {strays} that no load put there. {remedy}")
        return Check("row_counts", faults, figures)

    return _between_commits(name, warehouse, check)


def unique_key(name: TableName, warehouse: Warehouse) -> Check:
    """The dedupe view or table has each of the raw table's keys, once."""

    def check(stored: Stored) -> Check:
        if (
            stored.head is None
            or stored.head.dedupe is None
            or stored.unfinished
            or name not in stored.objects
        ):
            return Check("unique_key", [_NOT_LOADED])
        key, raw = stored.head.dedupe.key, name.rows(keyed=True)
        keys, rows = warehouse.fetch(warehouse.sql.count_keys(name, key), name)[0]
        raw_keys, _ = warehouse.fetch(warehouse.sql.count_keys(raw, key), name)[0]
        fault = (
            f"{name} has {counted(rows, 'row')} for {counted(keys, 'key')}, and {raw} has "
            f"{counted(raw_keys, 'key')}. Drop {name}, and the next sync makes it again."
        )
        faults = [] if keys == rows == raw_keys else [fault]
        return Check("unique_key", faults, {"keys": raw_keys, "rows": rows})

    return _between_commits(name, warehouse, check)


def _between_commits(
    name: TableName, warehouse: Warehouse, check: Callable[[Stored], Check]
) -> Check:
    """A commit that lands between two reads makes them disagree, which is no fault."""
    stored = warehouse.stored(name)
    while (result := check(stored)).faults:
        version, stored = stored.ledger.version, warehouse.stored(name)
        if stored.ledger.version == version:
            break
    return result
