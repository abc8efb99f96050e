"""Counts the BigQuery jobs that syncs start, on the test suite's emulator. Nothing is timed."""

import shutil
import tempfile
from pathlib import Path

from benchmarks import emulated
from benchmarks.contenders import TABLE
from benchmarks.contenders.tasks import KEYED_PARQUET
from benchmarks.data import CostFiles
from benchmarks.measure import measure
from benchmarks.report import Row

_MANY_FILES = 1_000
_ROWS_A_FILE = 10
_JOBS_A_LOAD = 3


def count_jobs(runs: int, scale: float, cache: Path) -> list[Row]:
    """Once, whatever `runs` is: the counts do not vary."""
    many = max(2, round(_MANY_FILES * scale))
    steps = [
        ("first load", 1),
        ("one new file", 1),
        (f"{many:,} new files", many),
        ("nothing new, from a fresh copy of the project", 0),
    ]
    counts, files = [], 0
    with (
        tempfile.TemporaryDirectory(prefix="run-", dir=cache) as name,
        emulated.bigquery(Path(name)) as bigquery,
    ):
        project, folder = bigquery.new_project(), Path(name, "project")
        folder.mkdir()
        commands = emulated.set_up(KEYED_PARQUET, Path("data"), folder, project)
        for step, new_files in steps:
            for number in range(files, files + new_files):
                CostFiles(number, _ROWS_A_FILE, files_a_day=50).add_file(folder / "data")
            files += new_files
            before = len(bigquery.jobs)
            measure(commands, folder if new_files else _fresh_copy(folder))
            jobs = len(bigquery.jobs) - before
            [(rows,)] = bigquery.client(project).query_and_wait(f"SELECT COUNT(*) FROM {TABLE}")
            right = rows == files * _ROWS_A_FILE and not bigquery.refusals
            limit = _JOBS_A_LOAD if new_files else 0
            verdict = "wrong" if not right else "too many" if jobs > limit else "right"
            counts.append({"Sync": step, "Jobs": jobs, "Limit": limit, "Result": verdict})
    return counts


def _fresh_copy(folder: Path) -> Path:
    """The configuration and none of the state. Its source is the same one, as a bucket would be."""
    copy = folder.with_name("copy")
    copy.mkdir()
    shutil.copy(folder / "platform.yaml", copy)
    (copy / "data").symlink_to(folder / "data")
    return copy
