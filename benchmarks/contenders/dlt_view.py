"""Tuned dlt made to work as we do: it appends every row, and a view in plain SQL picks the winners.

This steps outside dlt's merge, so the load is quicker, and it stays right when files arrive later.
"""

import sys

from benchmarks.contenders import NAME, TABLE
from benchmarks.contenders.dlt_pipeline import load
from benchmarks.contenders.dlt_tuned import tune, tuned_rows
from benchmarks.contenders.file_changes import RAW, WINNERS
from benchmarks.contenders.tasks import TASKS, Task


def main(task: Task, source: str) -> None:
    assert task.keeps_highest_cost, "only a keyed table needs a view"
    tune()
    with load(tuned_rows(task, source), f"{NAME}_raw").sql_client() as client:
        client.execute_sql(f"CREATE VIEW IF NOT EXISTS {TABLE} AS {WINNERS.format(rows=RAW)}")


if __name__ == "__main__":
    main(TASKS[sys.argv[1]], sys.argv[2])
