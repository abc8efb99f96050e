"""Daily partitions and cron lines, as days and times."""

from collections import Counter
from collections.abc import Iterable
from datetime import date, datetime, timedelta
from itertools import islice, pairwise

import dagster as dg
from dagster._utils.schedules import cron_string_iterator

from bq_platform.config.table import TableOptions
from bq_platform.warehouse.base import Stored

RANGE_START_TAG = "dagster/asset_partition_range_start"
RANGE_END_TAG = "dagster/asset_partition_range_end"
# The run loads whatever is pending, on any day.
WHOLE_SOURCE_TAG = "bqp/whole_source"


def daily(table: TableOptions) -> dg.DailyPartitionsDefinition:
    # The offset makes today a partition before it is over.
    return dg.DailyPartitionsDefinition(
        start_date=table.start.isoformat(), timezone=table.timezone, end_offset=1
    )


def row_counts(table: TableOptions, stored: Stored) -> Counter[date]:
    rows: Counter[date] = Counter()
    for unit in stored.ledger.stored:
        rows[table.partition(unit.day)] += unit.rows
    return rows


def ranges(days: Iterable[date]) -> list[tuple[date, date]]:
    """Runs of consecutive days, as (first, last)."""
    found: list[tuple[date, date]] = []
    for day in sorted(set(days)):
        if found and found[-1][1] + timedelta(days=1) == day:
            found[-1] = (found[-1][0], day)
        else:
            found.append((day, day))
    return found


def range_tags(first: date, last: date) -> dict[str, str]:
    return {RANGE_START_TAG: first.isoformat(), RANGE_END_TAG: last.isoformat()}


def next_tick(cron: str, zone: str, after: float) -> datetime:
    return next(
        tick for tick in cron_string_iterator(after, cron, zone) if tick.timestamp() > after
    )


def longest_gap(cron: str, zone: str) -> timedelta:
    # From a fixed Friday, so that the answer is always the same and takes in a weekend.
    ticks = islice(cron_string_iterator(1_704_412_800, cron, zone), 50)
    return max(later - earlier for earlier, later in pairwise(ticks))
