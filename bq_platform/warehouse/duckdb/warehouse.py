"""DuckDB as a warehouse. Its DDL is transactional, so a whole commit is one transaction."""

import os
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import duckdb

from bq_platform import ledger
from bq_platform.config.names import TableName
from bq_platform.errors import PlatformError, StalePlanError
from bq_platform.ledger import HEAD_ID, Entry, Ledger
from bq_platform.schema.columns import REJECTS, Schema, by_name, only_adds
from bq_platform.warehouse.base import Commit, Kind, Rows, Stored, Warehouse, owned_names
from bq_platform.warehouse.duckdb.connection import connect, first_line
from bq_platform.warehouse.duckdb.dialect import CATALOG, DuckDBStatements, duckdb_type, quote
from bq_platform.warehouse.statements import Staged

if TYPE_CHECKING:
    import pyarrow as pa

Connection = duckdb.DuckDBPyConnection
_SQL = DuckDBStatements()
_READ_BATCH_ROWS = 65_536


class DuckDBWarehouse(Warehouse):
    sql = _SQL
    commit_bytes = 128 << 20

    def __init__(self, path: Path, patience: float) -> None:
        super().__init__()
        self._path = path
        self._patience = patience

    def _connect(self, write: bool = False) -> AbstractContextManager[Connection]:
        return connect(self._path, write, self._patience)

    def stored(self, name: TableName) -> Stored:
        with self._connect() as connection:
            objects = _objects(connection, name)
            if objects.get(name.ledger) != "table":
                return Stored(name, objects=objects)
            select = f"SELECT id, version, record FROM {_SQL.table(name.ledger)}"
            rows = connection.execute(select).fetchall()
        return Stored(name, Ledger.decode(name, rows), objects)

    def commit(self, commit: Commit) -> Stored:
        with self._connect(write=True) as connection:
            # Rows carry their own position, and without this DuckDB writes on one thread.
            connection.execute("SET preserve_insertion_order = false")
            # Left alone, DuckDB keeps all that it writes in memory, up to most of the machine's.
            connection.execute(f"SET memory_limit = '{_commit_memory(commit)}MiB'")
            try:
                return _Transaction(connection, commit).run()
            except duckdb.OutOfMemoryException:
                with suppress(duckdb.TransactionException):  # it may have rolled back already
                    connection.execute("ROLLBACK")
                connection.execute("RESET memory_limit")
                return _Transaction(connection, commit).run()

    def read(
        self, table: TableName, columns: Schema, units: Sequence[Entry] | None = None
    ) -> Iterator["pa.Table"]:
        import pyarrow as pa

        from bq_platform.schema.conform import align

        where = _SQL.of_units(units, _listed([u.unit_id for u in units])) if units else "TRUE"
        with self._connect() as connection:
            try:
                relation = connection.sql(_SQL.select(table, columns, where))
            except (duckdb.CatalogException, duckdb.BinderException) as error:
                raise StalePlanError(f"{table} changed meanwhile: {first_line(error)}") from None
            for batch in relation.to_arrow_reader(_READ_BATCH_ROWS):
                yield align(pa.Table.from_batches([batch]), columns)

    def fetch(self, statement: str, about: TableName) -> list[Any]:
        with self._connect() as connection:
            try:
                return list(connection.execute(statement).fetchall())
            except (duckdb.CatalogException, duckdb.BinderException) as error:
                raise PlatformError(f"{first_line(error)} Run `bqp sync` to restore it.") from None

    def check_access(self, dataset: str) -> str:
        with self._connect():
            if not os.access(self._path if self._path.exists() else self._path.parent, os.W_OK):
                raise PlatformError(f"{self._path} cannot be written. Check its permissions.")
        return f"{self._path} can be written."

    def query(self, googlesql: str) -> "pa.Table":
        from bq_platform.warehouse.duckdb.query import run_query

        return run_query(googlesql, self._connect, self.stored)


def _commit_memory(commit: Commit) -> int:
    """In MiB: each thread fills a block of rows for each column before it writes them."""
    threads = os.cpu_count() or 1
    keeps_table = commit.head.dedupe is not None and commit.head.dedupe.as_table
    return 64 + threads * (4 * len(commit.columns) + 128 * keeps_table)


def _mark(name: TableName) -> str:
    return f"Managed by bq_platform as part of {name}"


def _objects(connection: Connection, name: TableName) -> dict[TableName, Kind]:
    where = (
        f"database_name = '{CATALOG}' AND lower(schema_name) = {_SQL.string(name.dataset.lower())}"
    )
    found = connection.execute(
        f"SELECT table_name, 'table', comment FROM duckdb_tables() WHERE {where} UNION ALL "
        f"SELECT view_name, 'view', comment FROM duckdb_views() WHERE {where}"
    ).fetchall()
    kinds: dict[str, Kind] = {
        table.lower(): kind if (comment or "").lower() == _mark(name).lower() else "foreign"
        for table, kind, comment in found
    }
    return {
        own: kinds[own.table.lower()] for own in owned_names(name) if own.table.lower() in kinds
    }


class _Transaction:
    def __init__(self, connection: Connection, commit: Commit) -> None:
        self._connection = connection
        self._commit = commit
        self._name = commit.name
        self._objects = _objects(connection, commit.name)
        self._streams: list[Any] = []

    def run(self) -> Stored:
        commit = self._commit
        self._run("BEGIN")
        self._claim_ledger()
        self._shape_rows()
        refill = self._shape_dedupe()
        if commit.head.has_rejects and self._name.rejects not in self._objects:
            self._create(self._name.rejects, REJECTS)
        staged = Staged(
            rows=self._stage("_bqp_rows", commit.rows, commit.columns),
            rejects=self._stage("_bqp_rejects", commit.rejects, REJECTS),
            removed_ids=_listed([entry.unit_id for entry in commit.removed]),
        )
        try:
            rows = self._name.rows(bool(commit.head.dedupe))
            for statement in _SQL.row_changes(commit, staged, rows, "all" if refill else "keys"):
                self._connection.execute(statement)
        except duckdb.Error as error:
            raise next((s.error for s in self._streams if s.error), error) from None
        self._write_ledger()
        self._run("COMMIT")
        return Stored(self._name, commit.ledger_after(), self._objects)

    def _claim_ledger(self) -> None:
        name, before = self._name.ledger, self._commit.before
        version = 0
        if self._objects.get(name) == "table":
            head = f"SELECT max(version) FROM {_SQL.table(name)} WHERE id = '{HEAD_ID}'"
            version = self._connection.execute(head).fetchall()[0][0] or 0
        if version != before.ledger.version or self._objects != before.objects:
            raise StalePlanError("another run changed the table first")
        if name not in self._objects:
            self._connection.execute(f"CREATE SCHEMA IF NOT EXISTS {CATALOG}.{quote(name.dataset)}")
            self._create_as(name, "TABLE", "(id VARCHAR, version BIGINT, record VARCHAR)")

    def _write_ledger(self) -> None:
        commit, table = self._commit, _SQL.table(self._name.ledger)
        records = {entry.unit_id: ledger.encode(entry) for entry in commit.written}
        records[HEAD_ID] = ledger.encode(commit.head)
        ids = _listed([*records, *commit.forgotten])
        self._connection.execute(f"DELETE FROM {table} WHERE id IN ({ids})")
        self._connection.execute(
            f"INSERT INTO {table} SELECT unnest(string_split(?, chr(10))), ?, "
            "unnest(string_split(?, chr(10)))",
            ["\n".join(records), commit.before.ledger.version + 1, "\n".join(records.values())],
        )

    def _shape_rows(self) -> None:
        """Give the table of all rows the name and the columns that the commit wants."""
        before, after = self._commit.before.head, self._commit.head
        name = self._name.rows(bool(after.dedupe))
        former = self._name.rows(bool(before.dedupe)) if before else None
        # The dedupe view or table is in the way of a table that loses its key.
        if self._name != former and (before is None or not after.dedupe):
            self._drop(self._name)
        if before is None or former is None or not only_adds(before.columns, after.columns):
            self._drop(former or name)
            self._create(name, self._commit.columns)
            return
        if former != name:
            self._run(f"ALTER TABLE {_SQL.table(former)} RENAME TO {quote(name.table)}")
            self._objects[name] = self._objects.pop(former)
        self._add_columns(name, before.columns)

    def _shape_dedupe(self) -> bool:
        """Returns whether a dedupe table has been made anew, and so is empty."""
        before, after = self._commit.before.head, self._commit.head
        if after.dedupe is None:
            return False
        if before and before.dedupe == after.dedupe and self._name in self._objects:
            if before.columns == after.columns:
                return False
            if after.dedupe.as_table and only_adds(before.columns, after.columns):
                self._add_columns(self._name, before.columns)
                return False
        self._drop(self._name)
        if after.dedupe.as_table:
            self._create(self._name, self._commit.columns)
        else:
            # Unqualified, so that the view works under whatever name the file is opened.
            rows = quote(self._name.rows(keyed=True).table)
            self._create_as(self._name, "VIEW", f"AS {_SQL.winners(rows, after)}")
        return True

    def _add_columns(self, name: TableName, before: Schema) -> None:
        present = by_name(before)
        for column in self._commit.head.columns:
            former = present.get(column.name.lower())
            if former and former.type == column.type:
                continue
            table, field = _SQL.table(name), quote(column.name)
            type_ = duckdb_type(column.type)
            if former:
                self._run(f"ALTER TABLE {table} ALTER {field} TYPE {type_}")
            else:
                # As on BigQuery, an array is never NULL.
                default = " DEFAULT []" if type_.endswith("[]") else ""
                self._run(f"ALTER TABLE {table} ADD COLUMN {field} {type_}{default}")

    def _create(self, name: TableName, columns: Schema) -> None:
        fields = ", ".join(f"{quote(c.name)} {duckdb_type(c.type)}" for c in columns)
        self._create_as(name, "TABLE", f"({fields})")

    def _create_as(self, name: TableName, kind: str, definition: str) -> None:
        self._run(f"CREATE {kind} {_SQL.table(name)} {definition}")
        self._run(f"COMMENT ON {kind} {_SQL.table(name)} IS {_SQL.string(_mark(self._name))}")
        self._objects[name] = "table" if kind == "TABLE" else "view"

    def _drop(self, name: TableName) -> None:
        if kind := self._objects.pop(name, None):
            assert kind != "foreign"
            self._run(f"DROP {kind} {_SQL.table(name)}")

    def _stage(self, alias: str, rows: Rows | None, columns: Schema) -> str | None:
        if rows is None:
            return None
        from bq_platform.warehouse.duckdb.values import Stream

        self._streams.append(stream := Stream(rows, columns))
        self._connection.register(alias, stream)
        return f"SELECT {_SQL.names(columns)} FROM {alias}"

    def _run(self, statement: str) -> None:
        self._connection.execute(statement)


def _listed(values: Sequence[str]) -> str:
    """A SELECT of ids. One long literal is far quicker to bind than a list."""
    return f"SELECT unnest(string_split({_SQL.string(' '.join(values))}, ' '))"
