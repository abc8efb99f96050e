"""A sensor for each table: it lists, compares with the ledger, and requests the runs that are due.

Its cursor is a hint. Without it, a retry comes sooner or a load is shown twice; no row changes.
"""

import time
from collections.abc import Sequence
from concurrent.futures import Future
from datetime import date
from hashlib import sha256
from threading import Thread
from typing import Any

import dagster as dg
import msgspec

from bq_platform.config import cadence
from bq_platform.config.names import TableName
from bq_platform.config.table import DeclaredTable
from bq_platform.loading.alerts import Watch
from bq_platform.loading.job import Job, Options, Survey
from bq_platform.loading.report import Hold
from bq_platform.orchestration import partitions
from bq_platform.orchestration.assets import NO_DAYS, identifier
from bq_platform.orchestration.io_manager import RESOURCE_KEY, WarehouseIOManager
from bq_platform.orchestration.metadata import asset_key

TABLE_TAG = "bqp/table"
DEFAULT_INTERVAL_SECONDS = 30
LISTING_SECONDS = 40  # Dagster ends a tick after 60
FIRST_RETRY_SECONDS = 5
LONGEST_RETRY_SECONDS = 900
MAX_RUNS_PER_TICK = 50
# The key check reads the whole table. Beyond this, that is too dear to repeat for each new file.
MAX_ROWS_FOR_KEY_CHECK = 1_000_000
_ACTIVE = [dg.DagsterRunStatus[name] for name in ("QUEUED", "NOT_STARTED", "STARTING", "STARTED")]


class Cursor(msgspec.Struct, omit_defaults=True):
    looked_at: float = 0
    announced: int = 0  # the ledger version up to which outside loads have been shown
    requested: str = ""  # a digest of the work last requested
    requested_at: float = 0
    attempts: int = 0

    @classmethod
    def read(cls, text: str | None) -> "Cursor":
        try:
            return msgspec.json.decode(text or "{}", type=cls)
        except msgspec.DecodeError:
            return cls()


def table_sensor(name: TableName, table: DeclaredTable) -> dg.SensorDefinition:
    rows_key = asset_key(name.rows(bool(table.key)))
    period = cadence.interval(table.every or table.source.default_every)
    cron = table.every if period is None else None

    @dg.sensor(
        name=f"{identifier(name)}_sensor",
        description=f"Loads {name} when its source changes, and refreshes what is downstream.",
        asset_selection=dg.AssetSelection.assets(rows_key).downstream(),
        minimum_interval_seconds=int(period.total_seconds())
        if period
        else DEFAULT_INTERVAL_SECONDS,
        default_status=dg.DefaultSensorStatus.RUNNING,
        required_resource_keys={RESOURCE_KEY},
    )
    def sensor(context: dg.SensorEvaluationContext) -> dg.SensorResult | dg.SkipReason:
        cursor = Cursor.read(context.cursor)
        if cron and cursor.looked_at and not cursor.requested:
            due = partitions.next_tick(cron, table.timezone, cursor.looked_at)
            if due.timestamp() > time.time():
                return dg.SkipReason(f"The next look is at {due}.")
        mine = dg.RunsFilter(statuses=_ACTIVE, tags={TABLE_TAG: str(name)})
        if context.instance.get_run_ids(mine, limit=1):
            return dg.SkipReason("Waiting for the runs already requested.")
        manager: WarehouseIOManager = getattr(context.resources, RESOURCE_KEY)
        with manager.watching(name, context.log) as (deployment, watch):
            watch.is_look = True
            return _Tick(context, name, deployment.job(name), cursor).result(watch)

    return sensor


class _Tick:
    def __init__(
        self, context: dg.SensorEvaluationContext, name: TableName, job: Job, cursor: Cursor
    ) -> None:
        assert context.repository_def
        self._graph = context.repository_def.asset_graph
        self._name = name
        self._is_large = True  # until a survey shows otherwise
        self._job = job
        self._cursor = cursor
        self._key = asset_key(name.rows(bool(job.table.key)))
        self._today = job.table.partition(date.max)
        self._downstream, self._day_by_day = _downstream(self._graph, self._key)
        own = {asset_key(name), asset_key(name.rejects)}
        self._own = [key for key in self._downstream if key in own]

    def result(self, watch: Watch) -> dg.SensorResult:
        cursor = self._cursor
        cursor.looked_at = time.time()
        survey = self._survey_in_time()
        events: list[dg.AssetMaterialization] = []
        if survey is None:
            watch.window = NO_DAYS  # nothing was learned
            tags = {partitions.WHOLE_SOURCE_TAG: "true"}
            requests, reason = [self._request(self._today, self._today, tags)], ""
        else:
            _tell(watch, survey)
            self._is_large = sum(e.rows for e in survey.entries) > MAX_ROWS_FOR_KEY_CHECK
            loaded_outside = self._loaded_outside(survey)
            days, reason = self._due(survey)
            if len(self._downstream) > len(self._own):
                days |= loaded_outside  # a run shows them, and refreshes the user's assets too
            events = self._materializations(survey, loaded_outside - days)
            requests = self._requests(days)
        return dg.SensorResult(
            run_requests=requests,
            skip_reason=None if requests else reason,
            asset_events=events,
            cursor=msgspec.json.encode(cursor).decode(),
        )

    def _survey_in_time(self) -> Survey | None:
        """None if listing is too slow for a tick. A run, which has no such limit, lists instead."""
        future: Future[Survey] = Future()

        def survey() -> None:
            try:
                future.set_result(self._job.survey(Options(glance=True)))
            except Exception as error:
                future.set_exception(error)

        worker = Thread(target=survey, daemon=True)
        worker.start()
        worker.join(LISTING_SECONDS)
        return future.result() if future.done() else None

    def _due(self, survey: Survey) -> tuple[set[date], str]:
        """The partitions to run now; or none, and why."""
        plan, cursor, job = survey.plan, self._cursor, self._job
        days = {job.table.partition(day) for change in plan.changes for day in change.days}
        if survey.rebuild or job.table.write == "replace":
            days = set(sorted(days)[-1:])  # any one run does all of it
        if not days and (survey.rebuild or survey.reshape or plan.problems):
            days = {self._today}
        if not days:
            cursor.requested, cursor.attempts = "", 0
            held = f" {len(plan.held)} held until changed." if plan.held else ""
            return days, f"Nothing new.{held}"
        work = [(c.action, c.source, c.read and c.read.stamp) for c in plan.changes]
        digest = sha256(repr((work, plan.problems, job.hold_settings)).encode()).hexdigest()[:12]
        if digest != cursor.requested:
            cursor.requested, cursor.attempts = digest, 0
        elif not plan.changes and plan.problems and not (survey.rebuild or survey.reshape):
            return set(), " ".join(plan.problems)  # reported already, and no run can mend it
        else:
            pause = min(
                FIRST_RETRY_SECONDS * 2 ** min(cursor.attempts - 1, 20), LONGEST_RETRY_SECONDS
            )
            if (wait := cursor.requested_at + pause - time.time()) > 0:
                return set(), f"The last run left work undone. Trying again in {wait:.0f} s."
        cursor.attempts += 1
        cursor.requested_at = time.time()
        return days, ""

    def _requests(self, days: set[date]) -> list[dg.RunRequest]:
        ranges = (
            [(day, day) for day in sorted(days)] if self._day_by_day else partitions.ranges(days)
        )
        return [self._request(*days, {}) for days in ranges[:MAX_RUNS_PER_TICK]]

    def _request(self, first: date, last: date, tags: dict[str, str]) -> dg.RunRequest:
        tags = tags | {TABLE_TAG: str(self._name)}
        selection = [self._key, *self._downstream]
        costly = dg.AssetCheckKey(asset_key(self._name), "unique_key") if self._is_large else None
        return dg.RunRequest(
            asset_selection=selection,
            asset_check_keys=[
                c for key in selection for c in self._graph.get(key).check_keys if c != costly
            ],
            partition_key=str(first) if first == last else None,
            tags=tags if first == last else tags | partitions.range_tags(first, last),
        )

    def _loaded_outside(self, survey: Survey) -> set[date]:
        """The partitions that changed, since the last tick, without a run to report them."""
        head, version = survey.stored.head, survey.stored.ledger.version
        seen = self._cursor.announced if self._cursor.announced <= version else 0
        self._cursor.announced = version
        changed = head.unannounced.items() if head else ()
        return {self._job.table.partition(day) for day, at in changed if at > seen}

    def _materializations(self, survey: Survey, days: set[date]) -> list[dg.AssetMaterialization]:
        if not days:
            return []
        rows = partitions.row_counts(self._job.table, survey.stored)
        note = "Loaded outside this partition's runs, as by `bqp sync`."
        events = [
            dg.AssetMaterialization(
                self._key,
                note,
                {"dagster/partition_row_count": rows[day], "dagster/row_count": rows.total()},
                partition=day.isoformat(),
            )
            for day in sorted(days)
        ]
        return events + [dg.AssetMaterialization(key, note) for key in self._own]


def _tell(watch: Watch, survey: Survey) -> None:
    """Lets alerts that are still owed be sent again, and failures that are over be forgotten."""
    plan = survey.plan
    watch.report.held = [Hold(entry.source, entry.reason) for entry in plan.held]
    if not (plan.changes or survey.rebuild or survey.reshape):
        # Only now are its problems sure: a glance takes a moved file for a vanished one.
        watch.is_look, watch.report.problems = False, plan.problems


def _downstream(graph: Any, key: dg.AssetKey) -> tuple[Sequence[dg.AssetKey], bool]:
    """What can share a run with the table, and whether any of it takes one day at a time."""
    own_partitions = graph.get(key).partitions_def
    found: dict[dg.AssetKey, None] = {}
    pending = sorted(graph.get(key).child_keys)
    while pending:
        node = graph.get(pending.pop(0))
        fits = node.is_materializable and node.partitions_def in (None, own_partitions)
        if fits and node.key not in found and node.key != key:
            found[node.key] = None
            pending += sorted(node.child_keys | node.execution_set_asset_keys)
    policies = [graph.get(k).backfill_policy for k in found if graph.get(k).partitions_def]
    return list(found), any(policy != dg.BackfillPolicy.single_run() for policy in policies)
