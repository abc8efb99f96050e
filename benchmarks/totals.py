"""Sums up a warehouse, so that what two contenders loaded can be compared."""

import os
from dataclasses import dataclass
from pathlib import Path

import duckdb

from benchmarks.contenders import DATABASE, DATASET, NAME, TABLE
from benchmarks.contenders.tasks import Task


@dataclass(frozen=True)
class Totals:
    rows: int
    rejects: int
    checksum: int  # of every value, whatever the order of the rows


@dataclass(frozen=True)
class Yardstick:
    """The tables and columns that count. Values are cast to these types, then hashed."""

    tables: list[str]
    types: dict[str, str]
    counts_rejects: bool

    @classmethod
    def of(cls, task: Task, source: Path | str, folder: Path) -> "Yardstick":
        tables = sorted(os.listdir(source)) if task.table_a_folder else [NAME]
        with _connect(folder) as connection:
            columns = connection.execute(f"DESCRIBE {DATASET}.{tables[0]}").fetchall()
        return cls(tables, {name: type_ for name, type_, *_ in columns}, task.quarantines)

    def totals(self, folder: Path) -> Totals:
        values = ", ".join(f'"{name}"::{type_}' for name, type_ in self.types.items())
        rows = checksum = rejects = 0
        with _connect(folder) as connection:
            for table in self.tables:
                hashes = f"COALESCE(SUM(hash('{table}', {values})), 0)"
                query = f"SELECT COUNT(*), {hashes} FROM {DATASET}.{table}"
                [(own_rows, own_checksum)] = connection.execute(query).fetchall()
                rows, checksum = rows + own_rows, checksum + own_checksum
            if self.counts_rejects:
                query = f"SELECT COUNT(*) FROM {TABLE}_rejects"
                [(rejects,)] = connection.execute(query).fetchall()
        return Totals(rows, rejects, checksum)


def _connect(folder: Path) -> duckdb.DuckDBPyConnection:
    connection = duckdb.connect(folder / DATABASE, read_only=True)
    return connection.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'")
