"""The contenders, and how each is started."""

import sys
import sysconfig
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from benchmarks.contenders import (
    API,
    ENCODING,
    HEADER,
    KEY,
    KEYED_PARQUET,
    PAGE_SIZE,
    PARQUET,
    PAYMENTS,
    TABLE,
)
from benchmarks.measure import Command

_COLUMNS = {
    "dt": "DATETIME",
    "network": "STRING",
    "currency": "STRING",
    "platform": "STRING",
    "cost": "FLOAT64",
}
_PAYMENT_TYPES = {"id": "STRING", "paid_on": "DATE", "payer": "STRING", "amount": "NUMERIC"}
_SOURCE_OPTIONS = {PAYMENTS: {"encoding": ENCODING}}
_API_OPTIONS = {
    "records": "data",
    "paginate": {"type": "offset", "limit": PAGE_SIZE, "total": "total"},
}
_TABLE_OPTIONS: dict[str, dict[str, Any]] = {
    API: {"key": "id", "columns": {"id": "INT64", "updated_at": "TIMESTAMP"}},
    PARQUET: {"columns": _COLUMNS},
    KEYED_PARQUET: {"columns": _COLUMNS, "key": list(KEY), "keep": {"max": "cost"}},
    # No delimiter, header row, date format or decimal mark: finding them is part of our time.
    PAYMENTS: {
        "columns": {
            name: {"type": type_, "from": HEADER[name]} for name, type_ in _PAYMENT_TYPES.items()
        }
    },
}
# Names every column, so that the engine can skip none.
_FULL_READ = f"SELECT COUNT(*), {', '.join(f'MAX({name})' for name in _COLUMNS)} FROM {TABLE}"


@dataclass(frozen=True)
class Contender(ABC):
    name: str

    @abstractmethod
    def set_up(self, task: str, source: Path | str, folder: Path) -> list[Command]:
        """Writes any configuration into `folder`, and returns the commands to time there."""


@dataclass(frozen=True)
class Ours(Contender):
    then_read: bool = False

    def set_up(self, task: str, source: Path | str, folder: Path) -> list[Command]:
        files = {"type": "files", "url": f"{source}/{{date}}/*", **_SOURCE_OPTIONS.get(task, {})}
        options = {"type": "rest", "url": source, **_API_OPTIONS} if task == API else files
        project = {"tables": {TABLE: {"source": options, **_TABLE_OPTIONS[task]}}}
        (folder / "platform.yaml").write_text(yaml.safe_dump(project, sort_keys=False))
        bqp = str(Path(sysconfig.get_path("scripts"), "bqp"))
        sync = (bqp, "sync")
        return [sync, (bqp, "query", _FULL_READ)] if self.then_read else [sync]


@dataclass(frozen=True)
class Script(Contender):
    module: str

    def set_up(self, task: str, source: Path | str, folder: Path) -> list[Command]:
        return [(sys.executable, "-m", f"benchmarks.contenders.{self.module}", task, str(source))]


BQP = Ours("bqp")
BQP_AND_READ = Ours("bqp+read", then_read=True)
DLT_TUNED = Script("dlt-tuned", "dlt_tuned")
DLT_VIEW = Script("dlt-view", "dlt_view")
DLT_BUILTIN = Script("dlt-builtin", "dlt_builtin")
FLOOR = Script("floor", "floor")

PEERS = (DLT_TUNED, DLT_VIEW, DLT_BUILTIN)
CONTENDERS = {each.name: each for each in (BQP, BQP_AND_READ, *PEERS, FLOOR)}
