"""DuckDB's spelling of types and statements."""

from collections.abc import Sequence

from bq_platform.config import types
from bq_platform.config.names import TableName
from bq_platform.config.types import Array, ColumnType, Range, Struct
from bq_platform.schema.columns import Column
from bq_platform.warehouse.statements import Statements

# The file is attached under a fixed name, which no dataset (`warehouse`, `temp`) can be taken for.
CATALOG = "_bqp_warehouse"

_TYPES = {
    **dict.fromkeys(("STRING", "GEOGRAPHY", "UNTYPED"), "VARCHAR"),
    "BYTES": "BLOB",
    "INT64": "BIGINT",
    "FLOAT64": "DOUBLE",
    "BOOL": "BOOLEAN",
    "DATETIME": "TIMESTAMP",
    "TIMESTAMP": "TIMESTAMPTZ",
}
MAX_DIGITS = 38


def quote(identifier: str) -> str:
    return '"' + identifier.replace('"', '""') + '"'


def is_stored_as_text(type_: ColumnType) -> bool:
    """DuckDB's decimals stop at 38 digits. Wider ones are kept whole, as their plain text."""
    return (
        isinstance(type_, types.Scalar)
        and type_.name == "BIGNUMERIC"
        and (type_.digits[0] > MAX_DIGITS)
    )


def duckdb_type(type_: ColumnType) -> str:
    if isinstance(type_, Array):
        return f"{duckdb_type(type_.element)}[]"
    if isinstance(type_, Range):
        return duckdb_type(type_.as_struct())
    if isinstance(type_, Struct):
        return f"STRUCT({', '.join(f'{quote(n)} {duckdb_type(t)}' for n, t in type_.fields)})"
    if type_.name in ("NUMERIC", "BIGNUMERIC"):
        precision, scale = type_.digits
        return "VARCHAR" if is_stored_as_text(type_) else f"DECIMAL({precision}, {scale})"
    return _TYPES.get(type_.name, type_.name)


def number_order(text: str) -> str:
    """An integer that sorts as the decimal number in `text` does."""
    fraction = f"rpad(split_part({text}, '.', 2), {MAX_DIGITS}, '0')"
    return f"CAST(split_part({text}, '.', 1) || {fraction} AS BIGNUM)"


class DuckDBStatements(Statements):
    instant_type = "TIMESTAMPTZ"

    def quote(self, identifier: str) -> str:
        return quote(identifier)

    def table(self, name: TableName) -> str:
        return f"{CATALOG}.{quote(name.dataset)}.{quote(name.table)}"

    def string(self, text: str) -> str:
        return "'" + text.replace("'", "''") + "'"

    def has_key_in(self, alias: str, key: Sequence[str], keys: str) -> str:
        same = " AND ".join(f"k.{quote(c)} IS NOT DISTINCT FROM {alias}.{quote(c)}" for c in key)
        return f"EXISTS (SELECT 1 FROM {keys} AS k WHERE {same})"

    def is_nan(self, value: str) -> str:
        return f"isnan({value})"

    def sortable(self, column: Column) -> str:
        value = super().sortable(column)
        return number_order(value) if is_stored_as_text(column.type) else value
