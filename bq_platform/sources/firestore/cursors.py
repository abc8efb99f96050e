"""The highest `updated_field` seen. Firestore compares only like with like, so one a kind."""

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from bq_platform.sources.firestore.client import Selection, field_of

Cursors = Mapping[str, Any]  # time (in microseconds), number or text -> the value


def advanced(cursors: Cursors, path: str, documents: Iterable[Any], latest_time: int) -> Cursors:
    """Times stop at `latest_time`, or one document dated in the future would hide all others."""
    highest = dict(cursors)
    for document in documents:
        value = field_of(document, path)
        match type_ := None if value is None else value.WhichOneof("value_type"):
            case "timestamp_value":
                kind, seen = "time", min(value.timestamp_value.ToMicroseconds(), latest_time)
            case "integer_value" | "double_value" if math.isfinite(getattr(value, type_)):
                kind, seen = "number", getattr(value, type_)
            case "string_value":
                kind, seen = "text", value.string_value
            case _:
                continue
        highest[kind] = max(seen, highest.get(kind, seen))
    return highest


def selections(cursors: Cursors, path: str) -> Iterator[Selection]:
    for kind, highest in cursors.items():
        if kind == "time":
            seconds, micros = divmod(highest, 1_000_000)
            value = {"timestamp_value": {"seconds": seconds, "nanos": micros * 1000}}
        else:
            type_ = {int: "integer_value", float: "double_value", str: "string_value"}
            value = {type_[type(highest)]: highest}
        yield Selection(since=(path, value))
