"""The files in examples/production, on PostgreSQL and Redis, while workers die."""

import io
import json
import os
import signal
import subprocess
import time
from collections import Counter
from contextlib import ExitStack
from datetime import date, datetime, timedelta
from queue import Queue
from secrets import token_hex
from threading import Event

import dagster as dg
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml
from dotenv import dotenv_values
from google.cloud import storage

from bq_platform import build_definitions
from bq_platform.orchestration.launcher import SILENCE_SECONDS, WORKER_TAG
from bq_platform_tests.rig import databases
from bq_platform_tests.rig.cluster import EXAMPLE, SCRIPTS, WORKER, Cluster
from bq_platform_tests.rig.processes import wait_for

Status = dg.DagsterRunStatus
PATIENCE = 300  # seconds
ROWS_PER_FILE = 2_000
DAYS = [date(2025, 5, 1) + timedelta(days=n) for n in range(10)]
LATE_DAY = date(2025, 6, 1)
# The table that rows land in, by the declared name.
TABLES = {
    "ads.costs": "ads.costs_raw",
    "app.events": "app.events",
    "shop.orders": "shop.orders",
    "shop.refunds": "shop.refunds",
}

BACKFILL = """
mutation($params: LaunchBackfillParams!) {
  launchPartitionBackfill(backfillParams: $params) {
    ... on LaunchBackfillSuccess {backfillId} ... on PythonError {message}
  }
}
"""
LAUNCH = """
mutation($params: ExecutionParams!) {
  launchRun(executionParams: $params) {
    __typename ... on LaunchRunSuccess {run {id}} ... on PythonError {message}
  }
}
"""
REPOSITORY = {
    "repositoryLocationName": "bq_platform.definitions",
    "repositoryName": "__repository__",
}
SENSORS = """
query($repository: RepositorySelector!) {
  sensorsOrError(repositorySelector: $repository) {... on Sensors {results {id name}}}
}
"""
STOP_SENSOR = "mutation($id: String!) {stopSensor(id: $id) {__typename}}"
RESET_SENSOR = (
    "mutation($sensor: SensorSelector!) {resetSensor(sensorSelector: $sensor) {__typename}}"
)


@pytest.fixture
def cluster(tmp_path, bigquery, gcs, monkeypatch):
    passwords = [token_hex(8), token_hex(8)]
    with ExitStack() as stack:
        port = stack.enter_context(databases.postgres(passwords[0], tmp_path / "postgres.log"))
        url = stack.enter_context(databases.redis(passwords[1], tmp_path / "redis.log"))
        cluster = Cluster(tmp_path, stack)
        variables = {
            "BQP_DIR": str(cluster.project),
            "BQP_TARGET": "prod",
            "DAGSTER_HOME": str(cluster.project / "instance"),
            "POSTGRES_HOST": "127.0.0.1",
            "POSTGRES_PORT": str(port),
            "POSTGRES_DB": "postgres",
            "POSTGRES_USER": "postgres",
            "POSTGRES_PASSWORD": passwords[0],
            "REDIS_URL": url,
            "LOGS_BUCKET": gcs.name,  # with STORAGE_EMULATOR_HOST, no credentials are looked for
            "LOGS_DIR": str(tmp_path / "logs"),
            "BQ_PROJECT": bigquery.new_project(),
            "DATA_BUCKET": gcs.name,
        }
        assert variables.keys() == dotenv_values(EXAMPLE / "example.env").keys()
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        migrate = [SCRIPTS / "dagster", "instance", "migrate"]
        subprocess.run(migrate, check=True, stdout=subprocess.DEVNULL, **cluster.machine("admin"))
        yield cluster
    for log in tmp_path.glob("*.log"):
        assert not any(password in log.read_text() for password in passwords), log


@pytest.fixture
def instance(cluster):
    with dg.DagsterInstance.get() as instance:
        yield instance


class Commit:
    """A load's transaction, held on its way to BigQuery. Its rows are staged by then."""

    def __init__(self, table):
        self.table = table
        self.arrives = False
        self.released = Event()

    def release(self, arrives):
        self.arrives = arrives
        self.released.set()


@pytest.fixture
def commits(cluster, bigquery):
    """A queue of each table's first commit."""
    queue, held = Queue(), {}

    @bigquery.intercept
    def hold(request):
        if request.method != "POST" or b"COMMIT TRANSACTION" not in request.body:
            return None
        table = request.json["configuration"]["labels"]["bqp-table"].replace("-", ".")
        if table not in TABLES or (table in held and held[table].released.is_set()):
            return None
        if table not in held:
            held[table] = Commit(table)
            queue.put(held[table])
        held[table].released.wait()
        return None if held[table].arrives else (503, {})

    yield queue
    for commit in held.values():
        commit.released.set()


def records_of(table, day):
    """One day's rows. No two in a table are alike."""
    first = (day - DAYS[0]).days * ROWS_PER_FILE
    make = {
        "ads.costs": lambda n: {
            "dt": datetime(2025, 1, 1) + timedelta(minutes=n // 2),  # each key comes twice
            "network": "video",
            "currency": "EUR",
            "platform": "ios",
            "cost": n / 4,
        },
        "app.events": lambda n: {"id": n, "name": f"screen {n % 7}"},
        "shop.orders": lambda n: {"id": n, "country": ("DE", "FR", "PL")[n % 3], "cents": 500 + n},
        "shop.refunds": lambda n: {"order_id": 5 * n, "cents": n % 400},
    }[table]
    return [make(n) for n in range(first, first + ROWS_PER_FILE)]


def export(gcs, table, day):
    records = records_of(table, day)
    if table == "ads.costs":
        pq.write_table(pa.Table.from_pylist(records), file := io.BytesIO())
        extension, content = "parquet", file.getvalue()
    elif table == "app.events":
        extension, content = "jsonl", "".join(f"{json.dumps(record)}\n" for record in records)
    else:
        lines = [records[0], *(record.values() for record in records)]
        extension, content = "csv", "".join(f"{','.join(map(str, line))}\n" for line in lines)
    gcs.put(f"{table.partition('.')[2]}/{day}/export.{extension}", content)
    return records


def assert_holds_once(bigquery, table, records):
    """Reads with Google's client alone."""
    client = bigquery.client(os.environ["BQ_PROJECT"])
    rows = client.query(f"SELECT {', '.join(records[0])} FROM {table}").result()
    found = Counter(tuple(row.values()) for row in rows)
    wanted = Counter(tuple(record.values()) for record in records)
    missing, surplus = (wanted - found).total(), (found - wanted).total()
    assert (table, missing, surplus) == (table, 0, 0)


def asset(table):
    return dg.AssetKey(TABLES[table].split("."))


def ended(instance, run_id):
    """Waits for the run's end, and returns its record."""
    wait_for(lambda: instance.get_run_by_id(run_id).is_finished, PATIENCE, f"the run {run_id}")
    return instance.get_run_record_by_id(run_id)


def retry_of(instance, run):
    def retry_id():
        return instance.get_run_by_id(run.run_id).tags.get("dagster/auto_retry_run_id")

    return ended(instance, wait_for(retry_id, PATIENCE, "the retry"))


def rows_added(instance, run):
    events = instance.all_logs(run.run_id, dg.DagsterEventType.ASSET_MATERIALIZATION)
    return events[0].asset_materialization.metadata["rows_added"].value


def launch_backfill(cluster):
    days = {"range": {"start": str(DAYS[0]), "end": str(DAYS[-1])}}
    selection = [{"assetKey": {"path": asset(table).path}, "partitions": days} for table in TABLES]
    reply = cluster.graphql(BACKFILL, params={"partitionsByAssets": selection})
    assert "backfillId" in reply, reply
    return reply["backfillId"]


def launch_day(cluster, table, day):
    job = {"jobName": "__ASSET_JOB", "assetSelection": [{"path": asset(table).path}]}
    tags = [{"key": "dagster/partition", "value": str(day)}]
    params = {"selector": REPOSITORY | job, "executionMetadata": {"tags": tags}}
    reply = cluster.graphql(LAUNCH, params=params)
    assert "run" in reply, reply
    return reply["run"]["id"]


def run_logs(run):
    """The text in the bucket, by the object's name."""
    prefix = f"dagster/storage/{run.run_id}/"
    objects = storage.Client().list_blobs(os.environ["LOGS_BUCKET"], prefix=prefix)
    return {each.name: each.download_as_text() for each in objects}


def revenue_of(exported):
    refunds = {refund["order_id"]: refund["cents"] for refund in exported["shop.refunds"]}
    revenue = Counter()
    for order in exported["shop.orders"]:
        revenue[order["country"]] += order["cents"] - refunds.get(order["id"], 0)
    return [{"country": country, "cents": cents} for country, cents in revenue.items()]


def test_a_backfill_survives_a_killed_worker(cluster, instance, commits, bigquery, gcs):
    for name in ("doomed", "survivor"):
        cluster.start_worker(name, slots=2)
    exported = {t: [row for day in DAYS for row in export(gcs, t, day)] for t in TABLES}
    cluster.start_webserver()
    # A sensor would load what the backfill left out, and hide the loss.
    for sensor in cluster.graphql(SENSORS, repository=REPOSITORY)["results"]:
        cluster.graphql(STOP_SENSOR, id=sensor["id"])
    for name in ("doomed", "survivor"):
        cluster.wait_for_worker(name)
    backfill, began = launch_backfill(cluster), time.time()
    cluster.start_daemon()

    # All four slots are in mid-load: rows staged, and the transaction sent but not yet run.
    held = {commit.table: commit for commit in (commits.get(timeout=PATIENCE) for _ in TABLES)}
    runs = {t: r for t in TABLES for r in instance.get_runs() if asset(t) in r.asset_selection}
    assert [run.status for run in runs.values()] == [Status.STARTED] * 4
    landed, lost = (t for t, run in runs.items() if run.tags[WORKER_TAG] == "worker@doomed")
    wait_for(lambda: run_logs(runs[landed]) and run_logs(runs[lost]), 60, "the partial logs")
    exported[lost] += export(gcs, lost, LATE_DAY)
    waiting = launch_day(cluster, lost, LATE_DAY)

    cluster.kill("doomed")
    killed_at = time.time()
    # BigQuery finishes a job whose client has died. The other job never reaches it.
    for table, commit in held.items():
        commit.release(arrives=table != lost)

    failed = [ended(instance, runs[table].run_id) for table in (landed, lost)]
    for record in failed:
        (event,) = instance.all_logs(record.dagster_run.run_id, dg.DagsterEventType.RUN_FAILURE)
        assert "no heartbeat from worker@doomed" in event.message
    retries = [retry_of(instance, runs[table]) for table in (landed, lost)]
    assert [record.dagster_run.status for record in retries] == [Status.SUCCESS] * 2
    # The dead worker's commit counted, and was not made again.
    added = [rows_added(instance, record.dagster_run) for record in retries]
    assert added == [0, len(DAYS) * ROWS_PER_FILE]

    # Slots were free, but the table's pool was not: its three runs took turns.
    turns = sorted([failed[1], retries[1], ended(instance, waiting)], key=lambda r: r.start_time)
    assert turns[0].end_time < turns[1].start_time < turns[1].end_time < turns[2].start_time

    cluster.graphql(RESET_SENSOR, sensor=REPOSITORY | {"sensorName": "shop__revenue_sensor"})
    by_sensor = dg.RunsFilter(tags={"bqp/table": "shop.revenue"})
    ended(instance, wait_for(lambda: instance.get_run_ids(by_sensor), PATIENCE, "the sensor")[0])
    wait_for(lambda: instance.get_backfill(backfill).backfill_end_timestamp, PATIENCE, "its end")
    assert instance.get_backfill(backfill).status.value == "COMPLETED_SUCCESS"

    for table, records in exported.items():
        assert_holds_once(bigquery, TABLES[table], records)
    assert_holds_once(bigquery, "ads.costs", exported["ads.costs"][1::2])
    assert_holds_once(bigquery, "shop.revenue", revenue_of(exported))

    history = instance.get_runs()
    assert Counter((run.tags[WORKER_TAG], run.status) for run in history) == {
        ("worker@doomed", Status.FAILURE): 2,
        ("worker@survivor", Status.SUCCESS): 6,
    }
    for run in history:
        logs = run_logs(run)
        ending, word = (".err", "STEP_SUCCESS") if run.is_success else (".partial", "STEP_START")
        assert any(name.endswith(ending) and word in text for name, text in logs.items()), logs
        assert os.environ["POSTGRES_PASSWORD"] not in str((logs, instance.all_logs(run.run_id)))

    recovered_at = max(record.end_time for record in retries)
    print(
        f"\n{sum(map(len, exported.values())):,} rows in {len(TABLES)} tables, each once."
        f"\n{len(history)} runs: 2 killed with their worker, 6 succeeded on the other."
        f"\nFrom the kill: {max(r.end_time for r in failed) - killed_at:.0f} s until its runs had "
        f"failed, {recovered_at - killed_at:.0f} s until their retries had succeeded."
        f"\nFrom the backfill's launch: {recovered_at - began:.0f} s until its last row."
    )


def test_a_run_is_started_once_whoever_receives_it_and_can_be_canceled(
    cluster, instance, commits, bigquery, gcs
):
    settings = cluster.project / "instance" / "dagster.yaml"
    settings.write_text(settings.read_text().replace("timeout: 60", "timeout: 1"))
    project = yaml.safe_load((cluster.project / "platform.yaml").read_text())
    project["tables"] = {"app.events": project["tables"]["app.events"] | {"every": "5s"}}
    (cluster.project / "platform.yaml").write_text(yaml.safe_dump(project))
    celery = instance.run_launcher.celery

    # This worker takes the run, and dies before it has started it.
    cluster.start_worker("doomed", slots=1)
    cluster.start_daemon()
    cluster.wait_for_worker("doomed")
    ask = celery.control.inspect(["worker@doomed"], timeout=60)
    (slot,) = ask.stats()["worker@doomed"]["pool"]["processes"]
    os.kill(slot, signal.SIGSTOP)
    records = export(gcs, "app.events", DAYS[0])
    wait_for(lambda: celery.backend.client.hlen("unacked"), PATIENCE, "the worker to take the run")
    cluster.kill("doomed")
    (run,) = instance.get_runs()
    assert run.status == Status.STARTING

    cluster.start_worker("heir", slots=1)
    commit = commits.get(timeout=PATIENCE)
    held_at = time.time()

    # The run outlasts the visibility timeout, so the next worker receives it too.
    cluster.start_worker("latecomer", slots=1)
    wait_for(lambda: "succeeded" in cluster.log("latecomer"), PATIENCE, "the second delivery")
    time.sleep(max(held_at + SILENCE_SECONDS + 5 - time.time(), 0))  # slow is not dead
    run = instance.get_run_by_id(run.run_id)
    assert (run.status, run.tags[WORKER_TAG]) == (Status.STARTED, "worker@heir")

    assert instance.run_coordinator.cancel_run(run.run_id)  # as the UI's "Terminate" does
    assert ended(instance, run.run_id).dagster_run.status == Status.CANCELED
    commit.release(arrives=False)

    # It is not retried. The sensor finds the file still pending, and asks anew.
    wait_for(lambda: len(instance.get_runs()) > 1, PATIENCE, "the sensor")
    again = ended(instance, instance.get_runs()[0].run_id).dagster_run
    assert (again.status, again.parent_run_id) == (Status.SUCCESS, None)
    assert_holds_once(bigquery, "app.events", records)

    # A run that waits for a worker is canceled at once.
    cluster.kill("heir")
    cluster.kill("latecomer")
    export(gcs, "app.events", DAYS[1])
    starting = dg.RunsFilter(statuses=[Status.STARTING])
    (run_id,) = wait_for(lambda: instance.get_run_ids(starting), PATIENCE, "the sensor")
    assert instance.run_coordinator.cancel_run(run_id)
    assert instance.get_run_by_id(run_id).status == Status.CANCELED


@pytest.mark.parametrize(
    ("variables", "remedy"),
    [
        ({"BQP_TARGET": "local"}, "Set BQP_TARGET to a BigQuery target"),
        ({"DAGSTER_HOME": str(EXAMPLE / "instance")}, '"POSTGRES_HOST" which is not set'),
        ({}, "has no HeartbeatRunLauncher"),
    ],
)
def test_a_worker_that_is_set_up_wrongly_says_so_and_stops(tmp_path, variables, remedy):
    environment = {k: v for k, v in os.environ.items() if not k.startswith("POSTGRES_")}
    environment |= {"BQP_DIR": str(EXAMPLE), "BQP_TARGET": "prod", "DAGSTER_HOME": str(tmp_path)}
    done = subprocess.run(
        WORKER, env=environment | variables, capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 2
    assert remedy in done.stderr and "Traceback" not in done.stderr


@pytest.mark.parametrize(
    ("written", "pool"),
    [
        ("ads.costs_raw", "ads__costs"),
        ("ads.costs", "ads__costs"),
        ("shop.refunds", "shop__refunds"),
        ("shop.refunds_rejects", "shop__refunds"),
        ("shop.revenue", "shop__revenue"),
    ],
)
def test_each_asset_that_writes_a_table_is_in_its_pool(written, pool):
    definitions = build_definitions(EXAMPLE, target="prod")
    assert definitions.resolve_assets_def(written.split(".")).op.pool == pool
