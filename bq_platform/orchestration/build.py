"""A project as Dagster definitions."""

import os

import dagster as dg

from bq_platform.config.project import Project
from bq_platform.orchestration.assets import table_assets
from bq_platform.orchestration.io_manager import RESOURCE_KEY, WarehouseIOManager
from bq_platform.orchestration.sensors import table_sensor


def build_definitions(
    project: str | os.PathLike[str] = ".", *, target: str | None = None, test: bool = False
) -> dg.Definitions:
    """Assets, checks and sensors for every declared table, and the IO manager as `warehouse`.

    Reads `platform.yaml` and nothing else: no source, warehouse or secret is touched.
    """
    loaded = Project.load(project)
    target = loaded.target_name(target)
    kind = loaded.target_type(target)
    tables = loaded.declared.items()
    return dg.Definitions(
        assets=[asset for name, table in tables for asset in table_assets(name, table, kind)],
        sensors=[table_sensor(name, table) for name, table in tables],
        resources={
            RESOURCE_KEY: WarehouseIOManager(project_dir=str(loaded.root), target=target, test=test)
        },
    )
