"""dlt's own readers as a dagster-dlt asset. By default, Dagster gives each step a new process."""

import sys
from collections.abc import Iterator
from typing import Any

import dagster as dg
import dlt
from dagster_dlt import DagsterDltResource, dlt_assets

from benchmarks.contenders import NAME
from benchmarks.contenders.dlt_builtin import builtin_rows
from benchmarks.contenders.dlt_pipeline import new_pipeline
from benchmarks.contenders.tasks import TASKS


def build_job(task: str, source: str) -> dg.JobDefinition:
    @dlt.source
    def files() -> Any:
        return builtin_rows(TASKS[task], source).with_name(NAME)

    @dlt_assets(dlt_source=files(), dlt_pipeline=new_pipeline())
    def costs(context: dg.AssetExecutionContext, loader: DagsterDltResource) -> Iterator[Any]:
        yield from loader.run(context=context, loader_file_format="parquet")

    definitions = dg.Definitions(
        [costs], jobs=[dg.define_asset_job("load")], resources={"loader": DagsterDltResource()}
    )
    return definitions.resolve_job_def("load")


def main(task: str, source: str, executor: str = "default") -> bool:
    with dg.DagsterInstance.get() as instance:
        if executor == "in-process":
            return build_job(task, source).execute_in_process(instance=instance).success
        job = dg.build_reconstructable_job(__spec__.name, build_job.__name__, (task, source))
        with dg.execute_job(job, instance) as result:
            return result.success


if __name__ == "__main__":
    sys.exit(not main(*sys.argv[1:]))
