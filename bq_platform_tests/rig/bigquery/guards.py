"""BigQuery's rules for tables, labels and ids, which neither emulator nor analyzer knows."""

import re

from bq_platform_tests.rig.bigquery.messages import require
from bq_platform_tests.rig.bigquery.schemas import by_name, fields, type_name

RESERVED_PREFIXES = (
    "_TABLE_",
    "_FILE_",
    "_PARTITION",
    "_ROW_TIMESTAMP",
    "__ROOT__",
    "_COLIDENTIFIER",
    "_CHANGE_SEQUENCE_NUMBER",
    "_CHANGE_TYPE",
    "_CHANGE_TIMESTAMP",
)
TIMES = {"DATE", "DATETIME", "TIMESTAMP"}
CLUSTERABLE = {*TIMES, "BIGNUMERIC", "BOOL", "GEOGRAPHY", "INT64", "NUMERIC", "RANGE", "STRING"}


def job_id(name):
    require(re.fullmatch(r"[A-Za-z0-9_-]{1,1024}", name), f'Invalid job ID "{name}"')


def table_id(name):
    require("$" not in name, f"The emulator mistakes the partition decorator in {name} for a name")


def labels(resource):
    given = resource.get("labels") or {}
    require(len(given) <= 64, "A resource can have at most 64 labels")
    for key, value in given.items():
        require(_is_label_text(key) and key[:1].isalpha(), f'Invalid label key "{key}"')
        require(_is_label_text(value or ""), f'Invalid label value "{value}"')


def table(resource):
    labels(resource)
    _column_names(fields(resource))
    types = {name: type_name(field) for name, field in by_name(fields(resource)).items()}
    by_time = resource.get("timePartitioning") or {}
    by_range = resource.get("rangePartitioning") or {}
    require(not (by_time and by_range), "A table has only one kind of partitioning")
    times = TIMES - {"DATE"} if by_time.get("type") == "HOUR" else TIMES
    for partitioning, allowed in ((by_time, times), (by_range, {"INT64"})):
        if name := partitioning.get("field"):
            kind = types.get(name.lower())
            require(kind in allowed, f"Cannot partition by {name}, of type {kind}")
    keys = _clustering(resource)
    require(len(keys) <= 4, f"{len(keys)} clustering fields specified, exceeding the limit of 4")
    require(len(set(keys)) == len(keys), "A clustering field is named twice")
    for key in keys:
        require(types.get(key) in CLUSTERABLE, f"Cannot cluster by {key}, of type {types.get(key)}")


def replacement(old, new):
    require(old["type"] == new["type"], f"Cannot replace a {old['type']} with a {new['type']}")
    before, after = ((_partitioning(t), _clustering(t)) for t in (old, new))
    require(
        before == after,
        f"Cannot replace a table with a different partitioning spec: {before} became {after}",
    )


def update(old, new):
    require(_partitioning(old) == _partitioning(new), "Cannot change a table's partitioning")
    if fields(old):
        schema_change(fields(old), fields(new))


def schema_change(old, new):
    existing = by_name(old)
    for name, field in by_name(new).items():
        before = existing.get(name, field | {"mode": "NULLABLE"})
        require(
            field.get("mode") != "REQUIRED" or before.get("mode") == "REQUIRED",
            f"Field {name} cannot become REQUIRED",
        )
        if name in existing:
            require(
                type_name(before) == type_name(field),
                f"Field {name} has changed type from {type_name(before)} to {type_name(field)}",
            )
            schema_change(before.get("fields", []), field.get("fields", []))


def _is_label_text(text):
    return re.fullmatch(r"[\w-]{0,63}", text) and text == text.lower()


def _column_names(columns):
    require(len(by_name(columns)) == len(columns), "Column names must differ in more than case")
    for column in columns:
        name = column["name"]
        require(not name.upper().startswith(RESERVED_PREFIXES), f"{name} has a reserved prefix")
        _column_names(column.get("fields", []))


def _partitioning(resource):
    if by_time := resource.get("timePartitioning"):
        return (by_time.get("field") or "").lower(), by_time.get("type", "DAY")
    if by_range := resource.get("rangePartitioning"):
        return by_range["field"].lower(), {key: int(n) for key, n in by_range["range"].items()}
    return None


def _clustering(resource):
    return [name.lower() for name in (resource.get("clustering") or {}).get("fields", [])]
