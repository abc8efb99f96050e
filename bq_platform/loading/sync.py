"""Syncing a project's tables, and showing what that would do."""

import os
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from datetime import date

from bq_platform.config.project import Project
from bq_platform.errors import ConfigError, PlatformError
from bq_platform.loading.alerts import Alerts
from bq_platform.loading.deployment import Deployment
from bq_platform.loading.job import Job, Options
from bq_platform.loading.report import Hold, Step, SyncReport, TableReport
from bq_platform.loading.table_sync import Progress, sync_table


def sync(
    project: str | os.PathLike[str] = ".",
    tables: Iterable[str] = (),
    *,
    target: str | None = None,
    first_day: date | str | None = None,
    last_day: date | str | None = None,
    reload: bool = False,
    allow_deletes: bool = False,
    test: bool = False,
    dry_run: bool = False,
    progress: Progress | None = None,
    on_table: Callable[[TableReport], None] | None = None,
) -> SyncReport:
    """Load what is pending into the named tables, or into all of them.

    Raises `ConfigError` if the project cannot be read. A table's own failure does not stop the
    others: it is in the report, so check `report.ok`. `dry_run` only reports the plan.
    """
    loaded = Project.load(project)
    first, last = _day(first_day), _day(last_day)
    if first and last and first > last:
        raise ConfigError(f"the first day, {first}, is after the last, {last}. Swap them.")
    names = loaded.select(tables)
    target = loaded.target_name(target)
    options = Options(reload=reload, allow_deletes=allow_deletes)
    report = SyncReport()
    with Alerts(loaded, target, muted=test or dry_run) as alerts:
        with alerts.watch(TableReport(f"target {target}")):
            deployment = Deployment(loaded, target, test)
        for name in names:
            table_report = TableReport(str(name))
            started = time.monotonic()
            try:
                with alerts.watch(table_report) as watch:
                    job = deployment.job(name)
                    table_report.written_to = str(job.name)
                    watch.window = job.window(first, last)
                    windowed = replace(options, window=watch.window)
                    if dry_run:
                        _foresee(job, windowed, table_report)
                    else:
                        sync_table(job, windowed, table_report, progress)
            except PlatformError as error:
                table_report.error, table_report.error_exit_code = str(error), error.exit_code
            table_report.seconds = round(time.monotonic() - started, 3)
            report.tables.append(table_report)
            if on_table:
                on_table(table_report)
    return report


def _foresee(job: Job, options: Options, report: TableReport) -> None:
    plan = job.survey(options).plan
    report.held = [Hold(entry.source, entry.reason) for entry in plan.held]
    report.problems = plan.problems
    for change in plan.changes:
        if change.action != "note":
            day = (change.read or change.removes[0]).day
            removed = sum(entry.rows for entry in change.removes)
            report.steps.append(Step(change.action, change.source, day, rows_removed=removed))


def _day(value: date | str | None) -> date | None:
    try:
        return date.fromisoformat(str(value)) if value else None
    except ValueError:
        raise ConfigError(f"'{value}' is not a day. Write it like 2024-01-31.") from None
