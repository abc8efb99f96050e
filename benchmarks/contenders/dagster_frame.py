"""A user's asset that returns a DataFrame, stored by our IO manager or by dagster-duckdb-pandas."""

import sys

import dagster as dg
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.contenders import DATABASE, DATASET, NAME


def _io_manager(whose: str) -> dg.ConfigurableIOManagerFactory:
    if whose == "ours":
        from bq_platform import WarehouseIOManager

        return WarehouseIOManager(project_dir=".")
    from dagster_duckdb_pandas import DuckDBPandasIOManager

    return DuckDBPandasIOManager(database=DATABASE)


def main(source: str, whose: str) -> None:
    @dg.asset(key=[DATASET, NAME])
    def orders() -> pd.DataFrame:
        rows = pq.read_table(source, partitioning=None)
        at = rows.column_names.index("amount")  # in pandas, money is seldom a Decimal
        return rows.set_column(at, "amount", rows[at].cast(pa.float64())).to_pandas()

    dg.materialize([orders], resources={"io_manager": _io_manager(whose)})


if __name__ == "__main__":
    main(*sys.argv[2:])
