"""What loading BigQuery costs our own process. Wall time would only measure the emulator."""

import tempfile
from pathlib import Path
from typing import Any

from benchmarks import emulated
from benchmarks.contenders import TABLE
from benchmarks.contenders.tasks import ANY_PARQUET, KEYED_PARQUET, ORDERS_CSV, Task
from benchmarks.data import CostFiles
from benchmarks.measure import measure, median_of
from benchmarks.report import Row
from benchmarks.row_files import RowFiles

CASES = (
    (KEYED_PARQUET, CostFiles(files=200, rows=25_000, files_a_day=2, repeats=0.2)),
    (ANY_PARQUET, RowFiles("orders", "parquet", files=20, rows=100_000)),
    (ORDERS_CSV, RowFiles("orders", "csv", files=20, rows=50_000)),
)


def measure_uploads(runs: int, scale: float, cache: Path) -> list[Row]:
    with (
        tempfile.TemporaryDirectory(prefix="run-", dir=cache) as name,
        emulated.bigquery(Path(name)) as bigquery,
    ):
        uploaded: list[int] = []

        @bigquery.intercept
        def weigh(request: Any) -> None:
            if request.path.startswith("/upload/"):
                uploaded.append(len(request.body))

        def first_loads(task: Task, data: CostFiles | RowFiles) -> Row:
            source, usages = data.cached(cache), []
            for _ in range(runs):
                project = bigquery.new_project()
                (folder := Path(name, project)).mkdir()
                uploaded.clear()
                jobs_before = len(bigquery.jobs)
                usages.append(measure(emulated.set_up(task, source, folder, project), folder))
                jobs = len(bigquery.jobs) - jobs_before
            count = f"SELECT COUNT(*) FROM {TABLE}{'_raw' if task.key else ''}"
            [(rows,)] = bigquery.client(project).query_and_wait(count)
            right = rows == data.files * data.rows and not bigquery.refusals
            usage = median_of(usages)
            return {
                "First load of": data.describe(),
                "CPU s": usage.cpu_seconds,
                "Peak MB": round(usage.peak_mb),
                "Source MB": sum(file.stat().st_size for file in source.glob("*/*")) / 1e6,
                "Uploaded MB": sum(uploaded) / 1e6,
                "Jobs": jobs,
                "Result": "right" if right else "wrong",
            }

        return [first_loads(task, data.scaled(scale)) for task, data in CASES]
