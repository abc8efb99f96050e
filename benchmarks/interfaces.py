"""Times each way in. Commands are whole processes; the rest leaves out imports and the launcher."""

import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from itertools import count
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks.data import FIRST_DAY
from benchmarks.measure import measure
from benchmarks.report import Row

_FILES = (10, 50_000)
_ROWS_A_FILE = 10
_TABLES = 200
_DAYS = 1_095
_LONG_AGO = 1_700_000_000  # a file that has only just changed is looked at more closely
_COMMANDS = (
    ("--help",),
    ("validate",),
    ("plan",),
    ("sync",),
    ("status",),
    ("query", "SELECT COUNT(*) FROM ds.t"),
)
_QUIET = {"loggers": {"console": {"config": {"log_level": "ERROR"}}}}
_LOAD_DEFINITIONS = """
import time, dagster
started = time.perf_counter()
from bq_platform import build_definitions
definitions = build_definitions()
dagster.Definitions.validate_loadable(definitions)
print(time.perf_counter() - started, len(definitions.sensors))
"""


class _Times(defaultdict[str, list[float]]):
    def __init__(self) -> None:
        super().__init__(list)

    @contextmanager
    def of(self, title: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self[title].append(time.perf_counter() - started)


def time_tables(runs: int, scale: float, cache: Path) -> list[Row]:
    sizes = (_FILES[0], max(_FILES[0] + 1, round(_FILES[1] * scale)))
    columns = {f"{files:,} files": _time_table(files, runs, cache) for files in sizes}
    return [
        {"Way in": title} | {heading: median(times[title]) for heading, times in columns.items()}
        for title in next(iter(columns.values()))
    ]


def time_definitions(runs: int, scale: float, cache: Path) -> list[Row]:
    """In new processes, so that importing our own modules counts."""
    tables, times = max(1, round(_TABLES * scale)), []
    with _project(cache) as project:
        table = {"source": {"type": "files", "url": "data/*.csv"}, "key": "id"}
        project.configure(tables={f"ds.t{number}": table for number in range(tables)})
        for _ in range(runs):
            command = [sys.executable, "-c", _LOAD_DEFINITIONS]
            seconds, sensors = subprocess.check_output(command, cwd=project.root).split()
            times.append(float(seconds))
    verdict = "right" if int(sensors) == tables else "wrong"
    return [
        {"Tables": tables, "Seconds beyond importing Dagster": median(times), "Result": verdict}
    ]


def time_backfill(runs: int, scale: float, cache: Path) -> list[Row]:
    """One file a day, beside a `sync()` of the same, which shows what Dagster adds."""
    import dagster as dg

    from bq_platform_tests.rig.dagster import materialize

    days = [str(FIRST_DAY + timedelta(n)) for n in range(max(2, round(_DAYS * scale)))]
    times, right = _Times(), True

    @contextmanager
    def daily_project() -> Iterator[Any]:
        nonlocal right
        with _project(cache) as project:
            project.declare("data/{date}/*.csv", key="id", start=days[0])
            for number, day in enumerate(days):
                _write_file(project, day, number)
            yield project
            right &= project.query("SELECT COUNT(*) FROM ds.t") == [(len(days) * _ROWS_A_FILE,)]

    for _ in range(runs):
        with daily_project() as project, times.of("`sync()` s"):
            project.load()
        with daily_project() as project, dg.instance_for_test() as instance:
            with times.of("Dagster run s"):
                materialize(project, days[0], days[-1], instance=instance, run_config=_QUIET)
            right &= instance.get_materialized_partitions(dg.AssetKey(["ds", "t_raw"])) == set(days)
    seconds = {title: median(each) for title, each in times.items()}
    return [{"Days": len(days), **seconds, "Result": "right" if right else "wrong"}]


def _time_table(files: int, runs: int, cache: Path) -> _Times:
    import dagster as dg

    from benchmarks.contenders.dagster_ours import carry_out
    from bq_platform_tests.rig.dagster import Ticker

    times, numbers = _Times(), count()

    def add_file() -> None:
        number = next(numbers)
        _write_file(project, str(number // 500), number)

    with _project(cache) as project, dg.instance_for_test() as instance:
        project.declare(key="id")
        for _ in range(files):
            add_file()
        project.load()
        for command in _COMMANDS * runs:
            usage = measure([(sys.executable, "-m", "bq_platform", *command)], project.root)
            times[f"`bqp {command[0]}`"].append(usage.wall_seconds)
        for _ in range(runs):
            add_file()
            with times.of("`sync()`, one new file"):
                report = project.load()
            assert report.rows_added == _ROWS_A_FILE
        ticker = Ticker(project, instance)
        ticker.run()  # it reports the loads so far
        for _ in range(runs):
            add_file()
            with times.of("A busy sensor tick, one new file"):
                [request] = ticker.tick().run_requests
            with times.of("The Dagster run that it asks for"):
                carry_out(ticker.definitions, request, instance=instance, run_config=_QUIET)
        ticker.tick()  # it takes note of the last run
        for _ in range(runs):
            with times.of("An idle sensor tick"):
                tick = ticker.tick()
            assert not tick.run_requests
        assert project.query("SELECT COUNT(*) FROM ds.t") == [(next(numbers) * _ROWS_A_FILE,)]
    return times


@contextmanager
def _project(cache: Path) -> Iterator[Any]:
    from bq_platform_tests.rig.sandbox import Sandbox

    with TemporaryDirectory(prefix="run-", dir=cache) as folder:
        yield Sandbox(Path(folder))


def _write_file(project: Any, folder: str, number: int) -> None:
    rows = "".join(f"{number}-{row},{row}\n" for row in range(_ROWS_A_FILE))
    project.write(f"{folder}/{number}.csv", f"id,v\n{rows}", modified=_LONG_AGO)
