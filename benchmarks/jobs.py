"""Counts the BigQuery jobs that syncs start, on the test suite's emulator. Nothing is timed."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from unittest.mock import patch

import yaml

from benchmarks.contenders import KEYED_PARQUET, TABLE
from benchmarks.data import CostFiles
from benchmarks.lineup import BQP
from benchmarks.measure import Command, measure

NAME = "J1"
TITLE = "BigQuery jobs for each sync of a keyed table, on the emulator"
_MANY_FILES = 1_000
_ROWS_A_FILE = 10
_JOBS_A_LOAD = 3


@dataclass(frozen=True)
class Count:
    step: str
    jobs: int
    limit: int
    right: bool  # the table has the rows that it should

    @property
    def acceptable(self) -> bool:
        return self.right and self.jobs <= self.limit


def can_run() -> bool:
    from bq_platform_tests.rig.bigquery import emulator

    return bool(emulator.is_installed() and find_spec("zetasql"))


def count_jobs(scale: float, cache: Path) -> list[Count]:
    many = max(2, round(_MANY_FILES * scale))
    steps = [
        ("first load", 1),
        ("one new file", 1),
        (f"{many:,} new files", many),
        ("nothing new, from a fresh copy of the project", 0),
    ]
    counts, files = [], 0
    with tempfile.TemporaryDirectory(prefix="run-", dir=cache) as name, _bigquery(name) as bigquery:
        project, folder = bigquery.new_project(), Path(name, "project")
        folder.mkdir()
        commands = [(*sync, "--target", "prod") for sync in _set_up(folder, project)]
        for step, new_files in steps:
            for number in range(files, files + new_files):
                CostFiles(number, _ROWS_A_FILE, files_a_day=50).add_file(folder / "data")
            files += new_files
            before = len(bigquery.jobs)
            measure(commands, folder if new_files else _fresh_copy(folder))
            jobs = len(bigquery.jobs) - before
            [(rows,)] = bigquery.client(project).query_and_wait(f"SELECT COUNT(*) FROM {TABLE}")
            right = rows == files * _ROWS_A_FILE and not bigquery.refusals
            counts.append(Count(step, jobs, _JOBS_A_LOAD if new_files else 0, right))
    return counts


def _set_up(folder: Path, project: str) -> list[Command]:
    commands = BQP.set_up(KEYED_PARQUET, Path("data"), folder)
    target = {"type": "bigquery", "project": project, "location": "EU"}
    with (folder / "platform.yaml").open("a", encoding="utf-8") as file:
        yaml.safe_dump({"targets": {"prod": target}}, file)
    return commands


def _fresh_copy(folder: Path) -> Path:
    """The configuration and none of the state. Its source is the same one, as a bucket would be."""
    copy = folder.with_name("copy")
    copy.mkdir()
    shutil.copy(folder / "platform.yaml", copy)
    (copy / "data").symlink_to(folder / "data")
    return copy


@contextmanager
def _bigquery(folder: str) -> Iterator[Any]:
    from bq_platform_tests.rig import isolation
    from bq_platform_tests.rig.bigquery import emulator, googlesql, server
    from bq_platform_tests.rig.bigquery.proxy import Proxy

    with patch.dict(os.environ, isolation.ENVIRONMENT), emulator.running(Path(folder)) as running:
        googlesql.analyzer()  # its first compilation would outlast a client's patience
        proxy = Proxy(running)
        with server.listening(proxy) as proxy.url:
            os.environ["BIGQUERY_EMULATOR_HOST"] = proxy.url
            yield proxy
