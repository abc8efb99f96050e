"""Tuned dlt made to work as we do: it appends every row, and a view in plain SQL picks the winners.

This steps outside dlt's merge, so the load is quicker, and it stays right when files arrive later.
"""

import sys

from benchmarks.contenders import KEY, KEYED_PARQUET, NAME, TABLE
from benchmarks.contenders.dlt_pipeline import load
from benchmarks.contenders.dlt_tuned import tuned_rows


def main(task: str, source: str) -> None:
    assert task == KEYED_PARQUET, "only a keyed table needs a view"
    with load(tuned_rows(task, source), f"{NAME}_raw").sql_client() as client:
        client.execute_sql(
            f"CREATE VIEW IF NOT EXISTS {TABLE} AS "
            f"SELECT {', '.join(KEY)}, MAX(cost) AS cost FROM {TABLE}_raw GROUP BY ALL"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
