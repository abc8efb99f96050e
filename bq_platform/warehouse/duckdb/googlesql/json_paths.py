"""Functions that read JSON, from a STRING or a JSON value."""

import re

from bq_platform.config.types import JSON, STRING, Array
from bq_platform.warehouse.duckdb.googlesql.casts import coerce
from bq_platform.warehouse.duckdb.googlesql.values import Value, fill, literal_text, refused, string

_STEP = re.compile(r"""\.([\w-]+)|\."([^"\\]+)"|\['([^'"\\]+)'\]|\[(\d+)\]""")
_SCALAR = "CASE WHEN json_type({0}) NOT IN ('OBJECT', 'ARRAY') THEN {0} ->> '$' END"
# From a STRING, BigQuery gives a number as it was written. As a string, DuckDB leaves it alone.
_NUMBERS_QUOTED = r"""regexp_replace($0, '"((?:[^"\\]|\\.)*)"|(-?\d[\d.eE+-]*)', '"\1\2"', 'g')"""
_IF_ARRAY = "CASE WHEN json_type($0) = 'ARRAY' THEN {} END"
_ITEMS = "json_extract($0, '$[*]')"
READERS = {
    **dict.fromkeys(("JSON_VALUE", "JSON_EXTRACT_SCALAR"), "scalar"),
    **dict.fromkeys(("JSON_QUERY", "JSON_EXTRACT"), "part"),
    **dict.fromkeys(("JSON_VALUE_ARRAY", "JSON_EXTRACT_STRING_ARRAY"), "scalars"),
    **dict.fromkeys(("JSON_QUERY_ARRAY", "JSON_EXTRACT_ARRAY"), "parts"),
}


def _path(name: str, path: Value | None) -> str:
    text = literal_text(path, f"{name} with a path") if path else "$"
    if _STEP.sub("", text) != "$" or not text.startswith("$"):
        raise refused(f"the JSON path {text}")
    return string(_STEP.sub(lambda m: m[0] if m[4] else f'."{m[1] or m[2] or m[3]}"', text))


def read(name: str, document: Value, path: Value | None = None) -> Value:
    wanted, is_text = READERS[name], document.type != JSON
    source = document.sql
    if is_text:
        valid = _NUMBERS_QUOTED if wanted.startswith("scalar") else "$0"
        source = fill(f"CASE WHEN json_valid($0) THEN {valid} END", coerce(document, STRING, name))
    found = f"json_extract({source}, {_path(name, path)})"
    if wanted == "scalar":
        return Value(fill(_SCALAR.format("$0"), found), STRING)
    if wanted == "scalars":
        nested = f"list_filter({_ITEMS}, lambda _e: json_type(_e) IN ('OBJECT', 'ARRAY'))"
        items = f"CASE WHEN len({nested}) = 0 THEN json_extract_string($0, '$[*]') END"
        return Value(fill(_IF_ARRAY.format(items), found), Array(STRING))
    if wanted == "parts":
        items = f"CAST({_ITEMS} AS VARCHAR[])" if is_text else _ITEMS
        return Value(fill(_IF_ARRAY.format(items), found), Array(STRING if is_text else JSON))
    if is_text:
        return Value(f"nullif(CAST({found} AS VARCHAR), 'null')", STRING)
    return Value(found, JSON)


def member(document: Value, key: Value) -> Value:
    if key.type == STRING:
        pointer = f"'/' || replace(replace({key.sql}, '~', '~0'), '/', '~1')"
        template = "CASE WHEN json_type($0) = 'OBJECT' THEN json_extract($0, $1) END"
        return Value(fill(template, document, f"({pointer})"), JSON)
    return Value(fill("CASE WHEN $1 >= 0 THEN json_extract($0, $1) END", document, key), JSON)
