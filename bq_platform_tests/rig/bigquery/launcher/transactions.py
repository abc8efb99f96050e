"""MERGE inside a transaction, and the words for a lost race."""

import re

import duckdb
from local_bigquery.engine import database
from local_bigquery.errors import BigQueryError
from local_bigquery.jobs import merge, query
from patching import around
from sqlglot import exp


def apply():
    around(merge, "run", lambda run, cursor, *rest: run(_NestingCursor(cursor), *rest))
    around(query, "from_duckdb", _word_conflicts)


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


def _word_conflicts(translate, error, context, tree):
    if "Failed to commit" not in str(error):
        return translate(error, context, tree)
    table = _contested_table(str(error), context.project_id)
    if isinstance(tree, exp.Commit):
        message = f"Transaction is aborted due to concurrent update against table {table}"
    else:
        message = f"Could not serialize access to table {table} due to concurrent update"
    return BigQueryError("invalidQuery", message)


def _contested_table(message, project):
    number = re.search(r'with index "?(\d+)', message)
    catalog = database.quote(f"__ducklake_metadata_{project}")
    rows = database.fetch(
        f"SELECT schema_name || '.' || table_name FROM {catalog}.ducklake_table "
        f"JOIN {catalog}.ducklake_schema USING (schema_id) WHERE table_id = ?",
        [int(number[1]) if number else None],
    )
    return f"{project}:{rows[-1][0] if rows else 'unknown'}"
