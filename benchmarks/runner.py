"""Runs one workload: sets each contender up, times them in turns, and checks what they loaded."""

import os
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import duckdb

from benchmarks.contenders.tasks import KEYED_PARQUET, Task
from benchmarks.lineup import BQP, FLOOR, PEERS, Contender
from benchmarks.measure import Command, CommandError, Usage, measure
from benchmarks.totals import Totals, Yardstick
from benchmarks.workloads import Step, Workload


@dataclass
class Result:
    contender: Contender
    size: int
    runs: list[Usage] = field(default_factory=list)
    expected: Totals | None = None
    loaded: Totals | None = None
    error: str | None = None

    @property
    def right(self) -> bool:
        return self.error is None and self.loaded == self.expected

    @property
    def acceptable(self) -> bool:
        """A peer's wrong answer is a finding. Ours, or a crash of anyone's, is a failure."""
        return self.right or (self.contender in PEERS and self.error is None)


@dataclass
class _Lane:
    """One contender at one size. Each run starts from a copy of `start`."""

    result: Result
    task: Task
    commands: list[Command]
    folder: Path
    yardstick: Yardstick = field(init=False)

    def load(self) -> Usage:
        reports_bad_rows = self.task.quarantines and self.result.contender == BQP
        return measure(self.commands, self.folder, may_exit_with=1 if reports_bad_rows else 0)

    @property
    def start(self) -> Path:
        return self.folder.with_name(f"{self.folder.name}.start")


def run_workload(
    workload: Workload,
    contenders: Sequence[Contender],
    runs: int,
    scale: float,
    cache: Path,
    keep: bool = False,
) -> list[Result]:
    with _scratch(cache, workload, keep) as scratch, ExitStack() as servers:
        lanes = []
        for size in workload.sizes:
            _progress(f"{workload.name}: preparing {size}× data")
            folder = Path(scratch, str(size))
            lanes += _prepare(workload, contenders, scale, size, cache, folder, servers)
        # In turns, so that a busy spell on the machine slows every contender alike.
        for number in range(1, runs + 1):
            for lane in lanes:
                if not lane.result.error:
                    name = f"{lane.result.contender.name} at {lane.result.size}×"
                    _progress(f"{workload.name}: run {number} of {runs}, {name}")
                    _time(lane, check=number == runs)
    return [lane.result for lane in lanes]


@contextmanager
def _scratch(cache: Path, workload: Workload, keep: bool) -> Iterator[Path]:
    if keep:
        kept = cache / "kept" / workload.name
        shutil.rmtree(kept, ignore_errors=True)
        yield kept
        return
    with tempfile.TemporaryDirectory(prefix="run-", dir=cache) as name:
        yield Path(name)


def _prepare(
    workload: Workload,
    contenders: Sequence[Contender],
    scale: float,
    size: int,
    cache: Path,
    scratch: Path,
    servers: ExitStack,
) -> list[_Lane]:
    data = workload.sized(scale, size)
    source = data.cached(cache)
    change = {
        Step.ONE_NEW_FILE: data.add_file,
        Step.ONE_REWRITTEN: data.rewrite_file,
        Step.ONE_DELETED: data.delete_file,
    }.get(workload.step)
    if change:  # the cache must stay as it is
        source = shutil.copytree(source, scratch / "source")
    address = servers.enter_context(workload.store.serve(source))
    lanes = []
    for contender in contenders:
        folder = scratch / contender.name
        folder.mkdir(parents=True)
        commands = contender.set_up(workload.task, address, folder)
        lane = _Lane(Result(contender, size), workload.task, commands, folder)
        if workload.step is not Step.FIRST_LOAD:
            with _noting_failure(lane.result):
                lane.load()
        folder.rename(lane.start)
        lanes.append(lane)
    if change:
        change(source)
    yardstick, expected = _expected(workload.task, address, scratch)
    for lane in lanes:
        lane.yardstick, lane.result.expected = yardstick, expected
    return lanes


def _expected(task: Task, source: Path | str, scratch: Path) -> tuple[Yardstick, Totals]:
    """What the floor makes of the whole source at once. That also warms the page cache."""
    if task.follows_files:  # in one statement, so that the floor's own bookkeeping is checked too
        task = KEYED_PARQUET
    with tempfile.TemporaryDirectory(dir=scratch) as name:
        folder = Path(name)
        measure(FLOOR.set_up(task, source, folder), folder)
        yardstick = Yardstick.of(task, source, folder)
        return yardstick, yardstick.totals(folder)


def _time(lane: _Lane, check: bool) -> None:
    shutil.copytree(lane.start, lane.folder)
    os.sync()  # or the contender's first commit waits for our copy to reach the disk
    with _noting_failure(lane.result):
        lane.result.runs.append(lane.load())
        if check:
            lane.result.loaded = lane.yardstick.totals(lane.folder)
    shutil.rmtree(lane.folder)


@contextmanager
def _noting_failure(result: Result) -> Iterator[None]:
    """One contender's failure should not cost the others their figures."""
    try:
        yield
    except (CommandError, duckdb.Error) as error:
        result.error = str(error)
        _progress(f"{result.contender.name} failed: {error}")


def _progress(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
