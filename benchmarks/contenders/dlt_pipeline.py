"""What the dlt contenders share: the listing, the destination and the way to keep one row a key."""

from typing import Any

import dlt
from dlt.extract import DltResource
from dlt.sources.filesystem import filesystem

from benchmarks.contenders import DATABASE, DATASET, NAME
from benchmarks.contenders.tasks import Task

FILES_A_PAGE = 100


def new_files(source: str) -> DltResource:
    """Pages of the files modified since the last run."""
    return filesystem(
        source,
        file_glob="*/*",
        files_per_page=FILES_A_PAGE,
        incremental=dlt.sources.incremental("modification_date"),
    )


def hints(task: Task) -> dict[str, Any]:
    """`dedup_sort` ranks rows within one load only: a later load replaces a higher stored cost."""
    if not task.key:
        return {"write_disposition": "append"}
    ranking = {"columns": {"cost": {"dedup_sort": "desc"}}} if task.keeps_highest_cost else {}
    return {"write_disposition": "merge", "primary_key": list(task.key), **ranking}


def new_pipeline() -> dlt.Pipeline:
    destination = dlt.destinations.duckdb(DATABASE)
    return dlt.pipeline("benchmark", destination=destination, dataset_name=DATASET)


def load(rows: DltResource, name: str = NAME, pipeline: dlt.Pipeline | None = None) -> dlt.Pipeline:
    pipeline = pipeline or new_pipeline()
    pipeline.run(rows.with_name(name), loader_file_format="parquet")
    return pipeline
