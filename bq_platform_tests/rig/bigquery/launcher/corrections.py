"""Brings the emulator closer to BigQuery. Each correction has a test in test_bigquery_rig.py."""

import duckdb
from local_bigquery.jobs import merge


def apply():
    _merge_inside_transactions()


class _NestingCursor:
    """Refuses a second BEGIN without sending it, since DuckDB would abort the first."""

    def __init__(self, cursor):
        self._cursor = cursor

    def execute(self, sql, *parameters):
        if sql == "BEGIN" and self._transaction() == self._transaction():
            raise duckdb.TransactionException("a transaction is open")
        return self._cursor.execute(sql, *parameters)

    def _transaction(self):
        return self._cursor.execute("SELECT current_transaction_id()").fetchall()


def _merge_inside_transactions():
    run = merge.run
    merge.run = lambda cursor, tree, context: run(_NestingCursor(cursor), tree, context)
