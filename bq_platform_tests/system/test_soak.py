"""Every kind of source changes at once under the real daemon, while things go wrong. `make soak`.

BQP_SOAK_SECONDS     how long the changes go on, at least (150). Every fault strikes regardless.
BQP_SOAK_SEED        chooses the changes and the faults' order (1). Timing still varies.
BQP_SOAK_WAREHOUSE   duckdb, or bigquery for its emulator.
BQP_SOAK_BOUND       the seconds in which the daemon must then have every table right (300).
"""

import os
import sys
import time
from collections import Counter
from contextlib import ExitStack, closing

import pytest

from bq_platform_tests.rig.gcs import http_server
from bq_platform_tests.rig.hubspot import serving_hubspot
from bq_platform_tests.rig.rates import Frankfurter
from bq_platform_tests.rig.rest import Api
from bq_platform_tests.system.soak import faults, warehouses
from bq_platform_tests.system.soak.daemon import Daemon
from bq_platform_tests.system.soak.world import World

SECONDS = float(os.environ.get("BQP_SOAK_SECONDS", 150))
SEED = int(os.environ.get("BQP_SOAK_SEED", 1))
WAREHOUSE = os.environ.get("BQP_SOAK_WAREHOUSE", "duckdb")
BOUND = float(os.environ.get("BQP_SOAK_BOUND", 300))

pytestmark = pytest.mark.skipif(
    sys.platform != "linux", reason="it needs Linux's prlimit and /proc"
)


@pytest.fixture
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("soak")  # short, since Dagster's sockets go below it


@pytest.fixture
def warehouse(request, root, monkeypatch):
    assert WAREHOUSE in ("duckdb", "bigquery"), "set BQP_SOAK_WAREHOUSE to duckdb or bigquery"
    if WAREHOUSE == "duckdb":
        return warehouses.DuckDB(root)
    monkeypatch.setenv("BQP_TARGET", "prod")
    proxy = request.getfixturevalue("bigquery")
    proxy.expect_refusals()  # of queries that name a column which a table has yet to gain
    return warehouses.BigQuery(proxy)


@pytest.fixture
def world(root, warehouse, gcs, drive, firestore):
    api = Api()
    with (
        http_server(api.answer) as api.address,
        serving_hubspot() as hubspot,
        Frankfurter({}).serving() as frankfurter,
    ):
        yield World(root, SEED, warehouse, gcs, drive, api, hubspot, frankfurter, firestore)


@pytest.fixture
def daemon(world):
    with closing(Daemon(world.root)) as daemon:
        daemon.start()
        yield daemon


def test_the_daemon_alone_gets_every_table_right(world, daemon):
    started, struck = time.monotonic(), Counter()
    with world.changing():
        daemon.wait_for(lambda: "RUN_SUCCESS" in daemon.log(), "the first run")
        while not struck or time.monotonic() < started + SECONDS:
            strike_a_round(world, daemon, struck, started)
    stopped = time.monotonic()

    wait_for_none(world.differences, stopped + BOUND, "tables are wrong")
    converged = time.monotonic()
    for place in (world.warehouse, daemon):
        wait_for_none(place.leftovers, converged + BOUND, "things are left over")

    log = daemon.log()
    runs, successes = log.count(" - RUN_START - "), log.count(" - RUN_SUCCESS - ")
    print(f"\nSeed {SEED}, on {WAREHOUSE}")
    print(f"Changes in {stopped - started:.0f} s: {tally(world.changes)}")
    print(f"Faults: {tally(struck)}")
    print(f"Runs: {runs}, of which {successes} succeeded")
    print(f"Compared: {world.rows_compared:,} rows in {len(world.expected())} tables")
    print(f"Converged in {converged - stopped:.0f} s")
    assert set(struck) == set(map(title, faults.LASTING + faults.PASSING))


def strike_a_round(world, daemon, struck, started):
    """The first round is always whole. A later one ends when the time is up."""
    is_first = not struck

    def note(fault):
        struck[title(fault)] += 1
        print(f"{time.monotonic() - started:5.0f} s  {title(fault)}", flush=True)

    with ExitStack() as lasting:
        for fault in faults.LASTING:
            lasting.enter_context(fault(world, daemon))
        for fault in world.random.sample(faults.PASSING, len(faults.PASSING)):
            if is_first or time.monotonic() < started + SECONDS:
                fault(world, daemon)
                note(fault)
    for fault in faults.LASTING:
        note(fault)


def wait_for_none(find, deadline, complaint):
    while next(iter(find()), None):
        if time.monotonic() > deadline and (found := list(find())):
            pytest.fail("\n".join([f"After {BOUND:.0f} s, {complaint}:", *found]), pytrace=False)
        time.sleep(2)


def title(fault):
    return fault.__name__.replace("_", " ")


def tally(counts):
    return f"{counts.total()} ({', '.join(f'{name} {n}' for name, n in counts.items())})"
