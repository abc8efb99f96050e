"""Compares a Parquet file with its load schema. The emulator would cast; BigQuery does not."""

import pyarrow as pa
import pyarrow.parquet as pq

from bq_platform_tests.rig.bigquery import schemas
from bq_platform_tests.rig.bigquery.messages import require

LISTS = pa.ListType | pa.LargeListType | pa.FixedSizeListType | pa.ListViewType


def check(data, load):
    try:
        file = pq.ParquetFile(pa.BufferReader(data), coerce_int96_timestamp_unit="us")
    except pa.ArrowInvalid:
        return  # the job fails by itself
    _compare_all(file.schema_arrow, schemas.fields(load), load, "")


def _compare_all(columns, fields, load, prefix):
    declared = schemas.by_name(fields)
    for column in columns:
        name = prefix + column.name
        if field := declared.get(column.name.lower()):
            _compare(column.type, field, load, name)
        else:
            require(load.get("ignoreUnknownValues"), f"Parquet column {name} is not in the schema")


def _compare(kind, field, load, name):
    mismatch = f"Parquet column {name} is {kind}, which does not load as {schemas.type_name(field)}"
    is_list = isinstance(kind, LISTS) and not pa.types.is_map(kind)
    require(is_list == (field.get("mode") == "REPEATED"), mismatch)
    if is_list:
        inferred = load.get("parquetOptions", {}).get("enableListInference")
        require(inferred, f"Parquet column {name} is a list, which needs enableListInference")
        kind = kind.value_type
    require(getattr(kind, "unit", None) != "ns", f"Parquet column {name} is in nanoseconds")
    require(schemas.element_name(field) in _loads_as(kind), mismatch)
    if pa.types.is_struct(kind):
        _compare_all(kind, field["fields"], load, f"{name}.")


def _loads_as(kind):
    if pa.types.is_dictionary(kind):
        return _loads_as(kind.value_type)
    if isinstance(kind, pa.BaseExtensionType):
        return _loads_as(kind.storage_type)
    if pa.types.is_timestamp(kind):
        return {"TIMESTAMP"} if kind.tz else {"TIMESTAMP", "DATETIME"}
    if pa.types.is_decimal(kind):
        fits = kind.scale <= 9 and kind.precision - kind.scale <= 29
        return {"NUMERIC", "BIGNUMERIC"} if fits else {"BIGNUMERIC"}
    if kind in (pa.string(), pa.large_string(), pa.string_view()):
        return {"STRING", "GEOGRAPHY"}
    if kind in (pa.binary(), pa.large_binary(), pa.binary_view()):
        return {"BYTES", "GEOGRAPHY"}
    others = {
        "BOOL": pa.types.is_boolean(kind),
        "BYTES": pa.types.is_fixed_size_binary(kind),
        "DATE": pa.types.is_date(kind),
        "FLOAT64": kind in (pa.float32(), pa.float64()),
        "INT64": pa.types.is_integer(kind) or pa.types.is_null(kind),  # null is stored as INT32
        "STRUCT": pa.types.is_struct(kind),
        "TIME": pa.types.is_time(kind),
    }
    return {name for name, fits in others.items() if fits}
