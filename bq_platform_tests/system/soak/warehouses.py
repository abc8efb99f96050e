"""The warehouses as an outsider sees them, through their own clients."""

from contextlib import contextmanager

import duckdb
from filelock import FileLock
from google.api_core.exceptions import BadRequest, NotFound


class DuckDB:
    config = {}

    def __init__(self, root):
        self._file = root / "warehouse.duckdb"

    @contextmanager
    def _connect(self, read_only=True):
        # Queueing as the product's processes do, since DuckDB itself refuses at once.
        with FileLock(f"{self._file}.lock", 300, poll_interval=0.01):
            file = self._file if self._file.exists() else ":memory:"
            with duckdb.connect(file, read_only=read_only and file == self._file) as connection:
                yield connection

    def tables(self):
        sql = "SELECT table_schema || '.' || table_name, table_type FROM information_schema.tables"
        with self._connect() as connection:
            return dict(connection.sql(sql).fetchall())

    def rows(self, table, columns):
        with self._connect() as connection:
            try:
                return connection.sql(f"SELECT {columns} FROM {table}").fetchall()
            except (duckdb.CatalogException, duckdb.BinderException):
                return None

    def drop(self, table):
        """False if it was not there."""
        kind = "VIEW" if self.tables().get(table) == "VIEW" else "TABLE"
        with self._connect(read_only=False) as connection:
            try:
                connection.execute(f"DROP {kind} {table}")
            except duckdb.CatalogException:
                return False
        return True

    def is_committing(self, files):
        return any(path == str(self._file) and is_writable for path, is_writable in files)

    @contextmanager
    def full(self, world, daemon):
        """Yields what the product must say of it."""
        with daemon.with_full_disk():
            world.bulk.rewrite(megabytes=12)  # too much for the disk, too little to be spooled
            yield f"{self._file.name} could not be written"

    def leftovers(self):
        ours = {self._file.name + ending for ending in ("", ".lock", ".wal")}
        return [f.name for f in self._file.parent.glob(f"{self._file.name}*") if f.name not in ours]


class BigQuery:
    def __init__(self, proxy):
        project, self._proxy, self._is_full = proxy.new_project(), proxy, False
        self.config = {"targets": {"prod": {"type": "bigquery", "project": project}}}
        self._client = proxy.client(project)
        proxy.intercept(self._refuse_loads_while_full)

    def tables(self):
        return {
            f"{table.dataset_id}.{table.table_id}": table.table_type
            for dataset in self._client.list_datasets()
            for table in self._client.list_tables(dataset)
        }

    def rows(self, table, columns):
        try:
            job = self._client.query(f"SELECT {columns} FROM {table}", job_retry=None)
            return [row.values() for row in job.result()]
        except (NotFound, BadRequest):
            return None

    def drop(self, table):
        try:
            self._client.delete_table(table)
        except NotFound:
            return False
        return True

    def is_committing(self, files):
        """Its upload's nameless file is open until the staging table has been loaded."""
        return any(path.endswith("(deleted)") and "/spool/" in path for path, _ in files)

    @contextmanager
    def full(self, world, daemon):
        """BigQuery has no disk to fill, but its quotas run out."""
        self._is_full = True
        try:
            yield "Sync again once the quota has renewed"
        finally:
            self._is_full = False

    def _refuse_loads_while_full(self, request):
        if self._is_full and request.method == "POST" and request.path.startswith("/upload"):
            error = {"reason": "quotaExceeded", "message": "Quota exceeded"}
            return 403, {"error": {"code": 403, "message": error["message"], "errors": [error]}}
        return None

    def leftovers(self):
        kept = ("._bqp_ledger_", "._bqp_rows_")
        bookkeeping = (name for name in self.tables() if "._bqp_" in name)
        return [name for name in bookkeeping if not any(part in name for part in kept)]
