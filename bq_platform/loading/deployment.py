"""A project on one of its targets: which warehouse each table is in, and under which name."""

from collections.abc import Callable
from functools import partial
from threading import Lock
from typing import TYPE_CHECKING, Any

from bq_platform.config.names import TableName
from bq_platform.config.project import Project
from bq_platform.config.table import TableOptions
from bq_platform.config.targets import BigQueryTarget, TargetConfig
from bq_platform.credentials import google_credentials
from bq_platform.errors import ConfigError
from bq_platform.loading.job import Job
from bq_platform.sources import open_source
from bq_platform.warehouse.base import Warehouse, owned_names

if TYPE_CHECKING:
    from google.auth.credentials import Credentials


class Deployment:
    def __init__(
        self,
        project: Project,
        target: str | TargetConfig | None = None,
        test: bool = False,
        credentials: "Callable[[list[str]], Credentials] | None" = None,
    ) -> None:
        """`credentials` stand in for Application Default Credentials."""
        self.project = project
        self.target = (
            project.target(target) if target is None or isinstance(target, str) else target
        )
        self._test = test
        self._default_credentials = credentials
        self._clients: dict[tuple[str, str | None], Any] = {}
        self._lock = Lock()

    def job(self, name: TableName) -> Job:
        table = self.project.table(name)
        source = open_source(table, self.project)
        return Job(self.place(name, table), table, source, self.warehouse(table), self.project.root)

    def locate(self, name: TableName) -> tuple[TableName, Warehouse]:
        """A table's name and warehouse, without touching its source or its secrets."""
        table = self.project.placement(name) if name in self.project.declared else None
        return self.place(name, table), self.warehouse(table)

    def place(self, name: TableName, table: TableOptions | None) -> TableName:
        if not self._test:
            return name
        dataset = (table and table.test_dataset) or f"{name.dataset}_test"
        try:
            place = TableName.parse(f"{dataset}.{(table and table.test_table) or name.table}")
        except ValueError as error:
            raise ConfigError(f"`test_dataset` and `test_table`: {error}") from None
        real = {
            str(own).lower() for one in (name, *self.project.declared) for own in owned_names(one)
        }
        if real.intersection(str(own).lower() for own in owned_names(place)):
            raise ConfigError(
                f"a test run would write to {place}, which is a real table. "
                "Change `test_dataset` or `test_table`."
            )
        return place

    def warehouse(self, table: TableOptions | None = None) -> Warehouse:
        """A new one each time, so that its `usage` is that of one table's work."""
        target = self.target
        if not isinstance(target, BigQueryTarget):
            from bq_platform.warehouse.duckdb.warehouse import DuckDBWarehouse

            return DuckDBWarehouse(self.project.root / target.path, target.lock_timeout)
        from bq_platform.warehouse.bigquery.warehouse import BigQueryWarehouse, connect

        if table:
            own = {"project": table.project, "credentials": table.credentials}
            target = target.model_copy(update={key: value for key, value in own.items() if value})
        credentials = partial(google_credentials, self.project, target.credentials)
        with self._lock:
            key = (target.project, target.credentials)
            if key not in self._clients:
                default = None if target.credentials else self._default_credentials
                self._clients[key] = connect(target.project, default or credentials)
        return BigQueryWarehouse(self._clients[key], target, table.format if table else "parquet")
