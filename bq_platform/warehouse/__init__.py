"""Where rows go. A warehouse commits rows with their ledger entries; it knows no source."""

from bq_platform.config.project import Project
from bq_platform.warehouse.base import Warehouse


def open_warehouse(project: Project, target: str | None = None) -> Warehouse:
    from bq_platform.warehouse.duckdb.warehouse import DuckDBWarehouse

    config = project.target(target)
    return DuckDBWarehouse(project.root / config.path, config.lock_timeout)
