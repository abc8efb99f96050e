"""What the dlt contenders share: the listing, the destination and the way to keep one row a key."""

from typing import Any

import dlt
from dlt.extract import DltResource
from dlt.sources.filesystem import filesystem

from benchmarks.contenders import API, DATABASE, DATASET, KEY, KEYED_PARQUET, NAME


def new_files(source: str) -> DltResource:
    """Pages of the files modified since the last run."""
    return filesystem(
        source,
        file_glob="*/*",
        files_per_page=100,
        incremental=dlt.sources.incremental("modification_date"),
    )


def hints(task: str) -> dict[str, Any]:
    """`dedup_sort` ranks rows within one load only: a later load replaces a higher stored cost."""
    if task == API:
        return {"write_disposition": "merge", "primary_key": "id"}
    if task != KEYED_PARQUET:
        return {"write_disposition": "append"}
    return {
        "write_disposition": "merge",
        "primary_key": KEY,
        "columns": {"cost": {"dedup_sort": "desc"}},
    }


def load(rows: DltResource, name: str = NAME) -> dlt.Pipeline:
    destination = dlt.destinations.duckdb(DATABASE)
    pipeline = dlt.pipeline("benchmark", destination=destination, dataset_name=DATASET)
    pipeline.run(rows.with_name(name), loader_file_format="parquet")
    return pipeline
