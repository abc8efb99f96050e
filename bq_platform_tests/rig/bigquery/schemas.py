"""Translates between the fields of BigQuery's API and the analyzer's types."""

from zetasql.wasi._pb2.zetasql.public.type_pb2 import TypeKind, TypeProto

STANDARD_NAMES = {"INTEGER": "INT64", "FLOAT": "FLOAT64", "BOOLEAN": "BOOL", "RECORD": "STRUCT"}


def fields(resource):
    return resource.get("schema", {}).get("fields", [])


def by_name(fields):
    return {field["name"].lower(): field for field in fields}


def element_name(field):
    name = field["type"].upper()
    return STANDARD_NAMES.get(name, name)


def type_name(field):
    name = element_name(field)
    return f"ARRAY<{name}>" if field.get("mode") == "REPEATED" else name


def scalar(name):
    return TypeProto(type_kind="TYPE_DOUBLE" if name == "FLOAT64" else f"TYPE_{name}")


def type_of(field):
    if field.get("mode") == "REPEATED":
        return _array(type_of(field | {"mode": "NULLABLE"}))
    match element_name(field):
        case "STRUCT":
            return _struct((child["name"], type_of(child)) for child in field["fields"])
        case "RANGE":
            element = type_of(field["rangeElementType"])
            return TypeProto(type_kind="TYPE_RANGE", range_type={"element_type": element})
        case name:
            return scalar(name)


def parameter_type(declared):
    match element_name(declared):
        case "ARRAY":
            return _array(parameter_type(declared["arrayType"]))
        case "STRUCT":
            members = declared["structTypes"]
            return _struct((m.get("name", ""), parameter_type(m["type"])) for m in members)
        case _:
            return type_of(declared)


def field_of(name, kind):
    match TypeKind.Name(kind.type_kind).removeprefix("TYPE_"):
        case "ARRAY":
            return field_of(name, kind.array_type.element_type) | {"mode": "REPEATED"}
        case "STRUCT":
            children = [field_of(f.field_name, f.field_type) for f in kind.struct_type.field]
            return {"name": name, "type": "STRUCT", "fields": children}
        case "RANGE":
            element = field_of("", kind.range_type.element_type)
            return {"name": name, "type": "RANGE", "rangeElementType": element}
        case other:
            return {"name": name, "type": "FLOAT64" if other == "DOUBLE" else other}


def _array(element):
    return TypeProto(type_kind="TYPE_ARRAY", array_type={"element_type": element})


def _struct(members):
    members = [{"field_name": name, "field_type": kind} for name, kind in members]
    return TypeProto(type_kind="TYPE_STRUCT", struct_type={"field": members})
