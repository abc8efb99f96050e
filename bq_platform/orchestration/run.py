"""Materializes a whole project in this process, into the history that `bqp dev` shows."""

from datetime import date

import dagster as dg

from bq_platform.config.project import Project
from bq_platform.orchestration import partitions
from bq_platform.orchestration.build import build_definitions
from bq_platform.orchestration.home import prepare_home
from bq_platform.orchestration.metadata import asset_key


def materialize_project(project: Project, target: str) -> None:
    definitions = build_definitions(project.root, target=target)
    assets = [a for a in definitions.assets or () if isinstance(a, dg.AssetsDefinition)]
    with dg.DagsterInstance.from_config(str(prepare_home(project.root))) as instance:
        for name, table in project.declared.items():
            dg.materialize(
                assets,
                selection=dg.AssetSelection.assets(
                    asset_key(name.rows(bool(table.key)))
                ).downstream(),
                resources=definitions.resources,
                instance=instance,
                tags=partitions.range_tags(table.start, table.partition(date.max)),
                run_config={"loggers": {"console": {"config": {"log_level": "ERROR"}}}},
            )
