"""Times each way in, on a small table and a large one: `python -m benchmarks.interfaces`."""

import argparse
import sys
import time
from collections.abc import Callable
from functools import partial
from itertools import count
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import dagster as dg

from benchmarks.measure import compile_bytecode, measure
from bq_platform import build_definitions
from bq_platform_tests.rig.dagster import Ticker
from bq_platform_tests.rig.sandbox import Sandbox

_RUNS = 3
_TABLES = 200
_LONG_AGO = 1_700_000_000  # a file that has only just changed is looked at more closely


def _seconds(action: Callable[[], object]) -> float:
    def once() -> float:
        started = time.perf_counter()
        action()
        return time.perf_counter() - started

    return median(once() for _ in range(_RUNS))


def _time_project(root: Path, files: int) -> dict[str, float]:
    project, numbers = Sandbox(root).declare(key="id"), count()

    def add_file() -> None:
        n = next(numbers)
        rows = "".join(f"{n}-{row},{row}\n" for row in range(10))
        project.write(f"{n // 500}/{n}.csv", f"id,v\n{rows}", modified=_LONG_AGO)

    def bqp(*arguments: str) -> None:
        measure([(sys.executable, "-m", "bq_platform", *arguments)], root)

    def sync_one_more() -> None:
        add_file()
        assert project.load().rows_added == 10

    def run_one_more() -> None:
        add_file()
        assert [run.success for run in ticker.run()] == [True]

    for _ in range(files):
        add_file()
    project.load()
    times = {
        f"`bqp {command}`": _seconds(partial(bqp, command, *arguments))
        for command, *arguments in (
            ["--help"],
            ["validate"],
            ["plan"],
            ["sync"],
            ["status"],
            ["query", "SELECT COUNT(*) FROM ds.t"],
        )
    }
    times["`sync()`, one new file"] = _seconds(sync_one_more)
    with dg.instance_for_test() as instance:
        ticker = Ticker(project, instance)
        ticker.run()
        times["A tick and its run, one new file"] = _seconds(run_one_more)
        times["An idle tick"] = _seconds(ticker.tick)
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=50_000)
    sizes = (10, parser.parse_args().files)
    compile_bytecode()
    with TemporaryDirectory() as folder:
        small, large = (_time_project(Path(folder, str(size)), size) for size in sizes)
        print(f"| Seconds | {sizes[0]:,} files | {sizes[1]:,} files |\n|---|--:|--:|")
        for title in small:
            print(f"| {title} | {small[title]:.2f} | {large[title]:.2f} |")
        many = Sandbox(Path(folder, "many"))
        table = {"source": {"type": "files", "url": "data/*.csv"}, "key": "id"}
        many.configure(tables={f"ds.t{n}": table for n in range(_TABLES)})
        seconds = _seconds(lambda: dg.Definitions.validate_loadable(build_definitions(many.root)))
        print(f"\nDefinitions for {_TABLES} tables, once Dagster is imported: {seconds:.2f} s")


if __name__ == "__main__":
    main()
