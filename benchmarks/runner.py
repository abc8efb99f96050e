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

from benchmarks.contenders import API, DATABASE, PAYMENTS, TABLE
from benchmarks.lineup import FLOOR, PEERS, Contender
from benchmarks.measure import Command, CommandError, Usage, measure
from benchmarks.workloads import Step, Workload


@dataclass(frozen=True)
class Totals:
    rows: int
    cost_cents: int  # whole numbers add up to the same in any order
    checksum: int = 0  # of the columns that are parsed from text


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


@dataclass(frozen=True)
class _Lane:
    """One contender at one size. Each run starts from a copy of `start`."""

    result: Result
    task: str
    commands: list[Command]
    folder: Path

    @property
    def start(self) -> Path:
        return self.folder.with_name(f"{self.folder.name}.start")


def run_workload(
    workload: Workload, contenders: Sequence[Contender], runs: int, scale: float, cache: Path
) -> list[Result]:
    with tempfile.TemporaryDirectory(prefix="run-", dir=cache) as scratch, ExitStack() as servers:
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


def _prepare(
    workload: Workload,
    contenders: Sequence[Contender],
    scale: float,
    size: int,
    cache: Path,
    scratch: Path,
    servers: ExitStack,
) -> list[_Lane]:
    data = workload.data.scaled(scale).scaled(size)
    source = data.cached(cache)
    if workload.step is Step.ONE_NEW_FILE:  # the cache must not gain the file
        source = shutil.copytree(source, scratch / "source")
    address = servers.enter_context(data.served(source))
    lanes = []
    for contender in contenders:
        folder = scratch / contender.name
        folder.mkdir(parents=True)
        commands = contender.set_up(workload.task, address, folder)
        lane = _Lane(Result(contender, size), workload.task, commands, folder)
        if workload.step is not Step.FIRST_LOAD:
            with _noting_failure(lane.result):
                measure(commands, folder)
        folder.rename(lane.start)
        lanes.append(lane)
    if workload.step is Step.ONE_NEW_FILE:
        data.add_file(source)
    expected = _expected(workload.task, address, scratch)
    for lane in lanes:
        lane.result.expected = expected
    return lanes


def _expected(task: str, source: Path | str, scratch: Path) -> Totals:
    """What the floor makes of the whole source at once. That also warms the page cache."""
    with tempfile.TemporaryDirectory(dir=scratch) as name:
        folder = Path(name)
        measure(FLOOR.set_up(task, source, folder), folder)
        return _totals(task, folder)


def _time(lane: _Lane, check: bool) -> None:
    shutil.copytree(lane.start, lane.folder)
    os.sync()  # or the contender's first commit waits for our copy to reach the disk
    with _noting_failure(lane.result):
        lane.result.runs.append(measure(lane.commands, lane.folder))
        if check:
            lane.result.loaded = _totals(lane.task, lane.folder)
    shutil.rmtree(lane.folder)


def _totals(task: str, folder: Path) -> Totals:
    money, others = ("amount", "hash(id, paid_on, payer)") if task == PAYMENTS else ("cost", "0")
    if task == API:
        others = "hash(id::BIGINT, epoch(updated_at), campaign, clicks::BIGINT, active)"
    query = (
        f"SELECT COUNT(*), COALESCE(SUM(ROUND({money} * 100)::BIGINT), 0), "
        f"COALESCE(BIT_XOR({others}), 0) FROM {TABLE}"
    )
    with duckdb.connect(folder / DATABASE, read_only=True) as connection:
        connection.execute("SET enable_progress_bar = false")
        return Totals(*connection.execute(query).fetchall()[0])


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
