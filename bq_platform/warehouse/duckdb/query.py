"""Runs users' GoogleSQL on DuckDB."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, suppress
from typing import Any, NamedTuple

import duckdb
import pyarrow as pa
import sqlglot
from sqlglot import exp
from sqlglot.errors import ErrorLevel, SqlglotError
from sqlglot.optimizer.annotate_types import annotate_types
from sqlglot.optimizer.qualify import qualify

from bq_platform.config.names import TableName
from bq_platform.errors import PlatformError
from bq_platform.schema.columns import PROVENANCE, Column, Schema
from bq_platform.sql.parse import parse_script, table_references
from bq_platform.warehouse.base import Stored
from bq_platform.warehouse.duckdb.connection import first_line
from bq_platform.warehouse.duckdb.dialect import CATALOG, is_stored_as_text, number_order

Connect = Callable[[bool], AbstractContextManager[duckdb.DuckDBPyConnection]]
_SESSION = "SET TimeZone = 'UTC'; SET enable_external_access = false"
# Arithmetic on a BIGNUMERIC is exact or refused.
_AS_DECIMAL = """CASE WHEN regexp_matches(x, '^-?\\d{1,20}(\\.\\d{1,18})?$') OR x IS NULL
    THEN CAST(x AS DECIMAL(38, 18))
    ELSE error('DuckDB computes with BIGNUMERIC values of up to 20 digits before the point and 18 after. Run this query on BigQuery')
    END"""  # noqa: E501


def run_query(googlesql: str, connect: Connect, stored: Callable[[TableName], Stored]) -> pa.Table:
    statements = parse_script(googlesql)
    schemas = {
        name: columns
        for name in {name for s in statements for _, name in table_references(s)}
        if (columns := _columns(name, stored))
    }
    writes = not all(isinstance(statement, exp.Query) for statement in statements)
    translated = [_translate(statement, schemas) for statement in statements]
    with connect(writes) as connection:
        try:
            connection.execute(_SESSION)
            for statement in translated:
                relation = connection.sql(statement)
            return pa.table({}) if relation is None else _result(relation)
        except duckdb.Error as error:
            message = first_line(error).replace(f"{CATALOG}.", "")
            if isinstance(error, duckdb.CatalogException) and "Table with" in message:
                message += " Check its name, or load it with `bqp sync`."
            raise PlatformError(f"the query failed: {message}") from None


def _columns(name: TableName, stored: Callable[[TableName], Stored]) -> Schema:
    declared = TableName(name.dataset, name.table.removesuffix("_raw"))
    head = stored(declared).head or stored(name).head
    return (*head.columns, *PROVENANCE) if head else ()


def _translate(statement: exp.Expr, schemas: Mapping[TableName, Schema]) -> str:
    for table, _ in table_references(statement):
        table.set("catalog", None)
    if any("BIGNUMERIC" in c.type_name for columns in schemas.values() for c in columns):
        statement = _with_wide_numbers(statement, schemas)
    for table, name in table_references(statement):
        if name.dataset.upper() != "INFORMATION_SCHEMA":
            table.set("catalog", exp.to_identifier(CATALOG))
    for type_ in statement.find_all(exp.DataType):
        if type_.is_type("decimal") and not type_.expressions:
            type_.replace(exp.DataType.build("DECIMAL(38, 9)"))
    for number in list(statement.find_all(exp.Literal)):
        # 1.5 is a FLOAT64 to BigQuery, and a decimal to DuckDB.
        if number.is_number and not number.is_int and not isinstance(number.parent, exp.Cast):
            number.replace(exp.cast(exp.Literal.string(number.this), "DOUBLE"))
    try:
        return statement.sql("duckdb", identify=True, unsupported_level=ErrorLevel.RAISE)
    except SqlglotError as error:
        raise PlatformError(f"DuckDB cannot run this query: {error}") from None


def _with_wide_numbers(statement: exp.Expr, schemas: Mapping[TableName, Schema]) -> exp.Expr:
    """BIGNUMERIC columns are text in DuckDB. Make them numbers wherever that would show."""
    catalog: dict[str, Any] = {}
    for name, columns in schemas.items():
        catalog.setdefault(name.dataset, {})[name.table] = {
            c.name: "BIGNUMERIC" if is_stored_as_text(c.type) else "UNKNOWN" for c in columns
        }
    names = list(statement.named_selects) if isinstance(statement, exp.Query) else []
    names_by_lower = {c.name.lower(): c.name for columns in schemas.values() for c in columns}
    names_by_lower |= {name.lower(): name for name in names}
    with suppress(SqlglotError):  # DuckDB will say what is wrong with it
        typed = qualify(statement.copy(), dialect="bigquery", schema=catalog)
        statement = annotate_types(typed, schema=catalog, dialect="bigquery")
    for column in list(statement.find_all(exp.Column)):
        parent = column.parent
        if not column.is_type("bigdecimal") or isinstance(parent, (exp.Alias, exp.Group, exp.Is)):
            continue
        template = number_order("x") if isinstance(parent, exp.Ordered) else _AS_DECIMAL
        number = sqlglot.parse_one(template, read="duckdb")
        for placeholder in list(number.find_all(exp.Column)):
            placeholder.replace(column.copy())
        column.replace(number)
    for select in statement.selects if isinstance(statement, exp.Query) else ():
        if isinstance(select, exp.Alias):
            select.set("alias", exp.to_identifier(names_by_lower.get(select.alias, select.alias)))
    return statement


def _result(relation: duckdb.DuckDBPyRelation) -> pa.Table:
    table = relation.to_arrow_table()
    for at, type_ in enumerate(map(str, relation.types)):
        wanted = {"HUGEINT": pa.int64(), "JSON": pa.json_()}.get(type_)
        if wanted is not None:
            try:
                table = table.set_column(at, table.column_names[at], table.column(at).cast(wanted))
            except pa.ArrowInvalid:
                raise PlatformError("the query failed: INT64 overflow.") from None
    return table


class Translated(NamedTuple):
    sql: str
    columns: Schema  # the result's, in BigQuery's types


def translate_select(
    connection: duckdb.DuckDBPyConnection, googlesql: str, for_view: bool = False
) -> Translated:
    """One SELECT, to be stored as a table or a view. Also sets up the session that it needs."""
    connection.execute(_SESSION)
    sql = _translate(parse_script(googlesql)[0], {})
    relation = connection.sql(sql)
    known = {"BIGINT": "INT64", "INTEGER": "INT64", "HUGEINT": "INT64", "DOUBLE": "FLOAT64"}
    known |= {"DATE": "DATE", "TIMESTAMP": "DATETIME", "TIMESTAMP WITH TIME ZONE": "TIMESTAMP"}
    kinds = (known.get(str(type_), "STRING") for type_ in relation.types)
    return Translated(sql, tuple(map(Column, relation.columns, kinds)))
