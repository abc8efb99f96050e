"""DuckDB's spelling of types and statements."""

from collections.abc import Sequence

from bq_platform.config import types
from bq_platform.config.names import TableName
from bq_platform.config.types import Array, ColumnType, Range, Struct
from bq_platform.ledger import Head
from bq_platform.schema.columns import PROVENANCE, Column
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

    def dedupe_view(self, rows: str, head: Head) -> str:
        """`winners`. Where the key and the `keep` column are all there is, it is a GROUP BY, and a
        query that asks for no provenance is then spared the ranking."""
        assert head.dedupe
        key = {name.lower() for name in head.dedupe.key}
        others = [column for column in head.columns if column.name.lower() not in key]
        by = (head.dedupe.by or "").lower()
        if any(c.name.lower() != by or is_stored_as_text(c.type) for c in others):
            return self.winners(rows, head)
        values = {column.name: f"r.{quote(column.name)}" for column in head.columns}
        groups = ", ".join(value for name, value in values.items() if name.lower() in key)
        for column in others:
            value, best = values[column.name], "max" if head.dedupe.highest else "min"
            values[column.name] = f"{best}({value})"
            if column.type == types.FLOAT64:  # NaN beats only NULL
                number = f"CASE WHEN NOT {self.is_nan(value)} THEN {value} END"
                values[column.name] = f"coalesce({best}({number}), max({value}))"
        packed = self.names(PROVENANCE, "r.")
        winner = f"first(struct_pack({packed}) ORDER BY {self.newest_first(head)})"
        values |= {column.name: f"({winner}).{column.name}" for column in PROVENANCE}
        columns = ", ".join(f"{value} AS {quote(name)}" for name, value in values.items())
        return f"SELECT {columns} FROM {rows} AS r GROUP BY {groups}"

    def sortable(self, column: Column) -> str:
        value = super().sortable(column)
        return number_order(value) if is_stored_as_text(column.type) else value
