"""The contenders, and how each is started."""

import os
import sys
import sysconfig
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from benchmarks.contenders import DATASET, ENCODING, HEADER, PAGE_SIZE, TABLE
from benchmarks.contenders.tasks import Task
from benchmarks.measure import Command


@dataclass(frozen=True)
class Contender(ABC):
    name: str

    @abstractmethod
    def set_up(self, task: Task, source: Path | str, folder: Path) -> list[Command]:
        """Writes any configuration into `folder`, and returns the commands to time there."""


@dataclass(frozen=True)
class Ours(Contender):
    then_read: bool = False

    def set_up(self, task: Task, source: Path | str, folder: Path) -> list[Command]:
        _write_project(_tables(task, source), folder)
        bqp = str(Path(sysconfig.get_path("scripts"), "bqp"))
        if not self.then_read:
            return [(bqp, "sync")]
        # Names every column, so that the engine can skip none.
        highest = ", ".join(f"MAX({name})" for name in task.columns)
        return [(bqp, "sync"), (bqp, "query", f"SELECT COUNT(*), {highest} FROM {TABLE}")]


@dataclass(frozen=True)
class Script(Contender):
    module: str
    arguments: tuple[str, ...] = ()

    def set_up(self, task: Task, source: Path | str, folder: Path) -> list[Command]:
        module = f"benchmarks.contenders.{self.module}"
        return [(sys.executable, "-m", module, task.name, str(source), *self.arguments)]


@dataclass(frozen=True)
class OurScript(Script):
    declares_tables: bool = True

    def set_up(self, task: Task, source: Path | str, folder: Path) -> list[Command]:
        _write_project(_tables(task, source) if self.declares_tables else {}, folder)
        return super().set_up(task, source, folder)


def _write_project(tables: dict[str, Any], folder: Path) -> None:
    (folder / "platform.yaml").write_text(yaml.safe_dump({"tables": tables}, sort_keys=False))


def _tables(task: Task, source: Path | str) -> dict[str, Any]:
    if not task.table_a_folder:
        return {TABLE: _table(task, source if task.format == "api" else f"{source}/{{date}}/*")}
    names = sorted(os.listdir(source))
    return {f"{DATASET}.{name}": _table(task, f"{source}/{name}/*") for name in names}


def _table(task: Task, url: Path | str) -> dict[str, Any]:
    columns: dict[str, Any] = dict(task.columns)
    source: dict[str, Any] = {"type": "files", "url": url}
    if task.format == "api":
        paginate = {"type": "offset", "limit": PAGE_SIZE, "total": "total"}
        source |= {"type": "rest", "records": "data", "paginate": paginate}
    if task.requests_at_once:
        source["concurrency"] = task.requests_at_once
    if task.format == "payments":
        # No delimiter, header row, date format or decimal mark: finding them is part of our time.
        source["encoding"] = ENCODING
        columns = {name: {"type": type_, "from": HEADER[name]} for name, type_ in columns.items()}
    if task.follows_files:
        source["on_delete"] = "remove"
    options = {
        "columns": columns,
        "key": list(task.key),
        "keep": task.keeps_highest_cost and {"max": "cost"},
        "materialize": task.stores_winners and "table",
        "on_bad_row": task.quarantines and "quarantine",
    }
    return {"source": source} | {name: value for name, value in options.items() if value}


BQP = Ours("bqp")
BQP_AND_READ = Ours("bqp+read", then_read=True)
BQP_DAGSTER = OurScript("bqp-dagster", "dagster_ours")
BQP_IO_MANAGER = OurScript("bqp-io-manager", "dagster_frame", ("ours",), declares_tables=False)
DLT_TUNED = Script("dlt-tuned", "dlt_tuned")
DLT_VIEW = Script("dlt-view", "dlt_view")
DLT_IMPORT = Script("dlt-import", "dlt_import")
DLT_BUILTIN = Script("dlt-builtin", "dlt_builtin")
DAGSTER_DLT = Script("dagster-dlt", "dagster_dlt")
DAGSTER_DLT_IN_PROCESS = Script("dagster-dlt-in-process", "dagster_dlt", ("in-process",))
DUCKDB_PANDAS = Script("dagster-duckdb-pandas", "dagster_frame", ("theirs",))
FLOOR = Script("floor", "floor")

OURS = (BQP, BQP_AND_READ, BQP_DAGSTER, BQP_IO_MANAGER)
# Speeds are given against these. A workload's first is the one to beat.
RIVALS = (DLT_TUNED, DLT_BUILTIN, DAGSTER_DLT, DUCKDB_PANDAS)
PEERS = (*RIVALS, DLT_VIEW, DLT_IMPORT, DAGSTER_DLT_IN_PROCESS)
CONTENDERS = {each.name: each for each in (*OURS, *PEERS, FLOOR)}
