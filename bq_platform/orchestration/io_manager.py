"""The IO manager: commits assets' values as tables, and feeds tables back as inputs."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import date
from typing import Any

import dagster as dg

from bq_platform.config.names import TableName
from bq_platform.config.project import Project
from bq_platform.errors import PlatformError
from bq_platform.loading.job import Job, Options
from bq_platform.loading.report import TableReport
from bq_platform.loading.table_sync import sync_table
from bq_platform.orchestration import metadata, partitions
from bq_platform.sources.base import Window
from bq_platform.warehouse import open_warehouse
from bq_platform.warehouse.base import Warehouse

RESOURCE_KEY = "warehouse"


@dataclass
class Load:
    """A declared table's value: not its rows, but the order to stream them in."""

    name: TableName
    first: date
    last: date
    whole_source: bool
    reload: bool
    allow_deletes: bool
    context: dg.AssetExecutionContext
    report: TableReport = field(init=False)


@contextmanager
def as_failure(name: object) -> Iterator[None]:
    """Expected failures read as their message, without our own traceback."""
    try:
        yield
    except PlatformError as error:
        raise dg.Failure(f"{name}: {error}") from None


class WarehouseIOManager(dg.ConfigurableIOManager):
    """Stores a pandas or Arrow value as the table `dataset.table` that its asset key ends in.

    The asset's metadata may hold table options, such as `key`, `keep` and `columns`.
    """

    project_dir: str = "."
    target: str | None = None
    dataset: str = "assets"  # for asset keys of one part

    def open(self) -> tuple[Project, Warehouse]:
        project = Project.load(self.project_dir)
        return project, open_warehouse(project, self.target)

    def table_name(self, key: dg.AssetKey) -> TableName:
        try:
            return TableName.parse(".".join([self.dataset, *key.path][-2:]))
        except ValueError as error:
            raise dg.Failure(
                f"The asset {key.to_user_string()} cannot be stored: {error}"
            ) from None

    def handle_output(self, context: dg.OutputContext, obj: Any) -> None:
        if obj is None:
            return
        name = obj.name if isinstance(obj, Load) else self.table_name(context.asset_key)
        with as_failure(name):
            project, warehouse = self.open()
            if isinstance(obj, Load):
                report = _run_load(obj, Job.declared(project, name, warehouse))
            else:
                from bq_platform.orchestration.user_assets import store_value

                report = store_value(context, obj, name, project, warehouse)
            for fault in report.faults:
                context.log.warning(f"{name}: {fault}")
            stored = warehouse.stored(name)
        context.add_output_metadata(metadata.after_load(stored, report))

    def load_input(self, context: dg.InputContext) -> Any:
        from bq_platform.orchestration.user_assets import load_value

        name = self.table_name(context.asset_key)
        with as_failure(name):
            return load_value(context, name, *self.open())


def _run_load(load: Load, job: Job) -> TableReport:
    days = job.window(load.first, load.last)
    window = Window() if load.whole_source else days
    load.report = TableReport(str(job.name))
    sync_table(job, Options(window, load.reload, load.allow_deletes, days), load.report)
    rows = partitions.row_counts(job.table, job.warehouse.stored(job.name))
    # The IO manager's own metadata is copied to every partition; only the asset's can differ.
    for key in load.context.partition_keys:
        count = {"dagster/partition_row_count": rows[date.fromisoformat(key)]}
        load.context.add_asset_metadata(count, partition_key=key)
    return load.report
