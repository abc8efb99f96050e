"""What Drive and Sheets accept: their discovery documents, field masks and search queries."""

import json
import re
from functools import cache
from urllib.parse import unquote

from googleapiclient.discovery_cache import get_static_doc

_QUERY_TOKEN = re.compile(r"\s*('(?:[^'\\]|\\['\\])*'|!=|[=()]|\w+)")


class InvalidRequest(Exception):
    """Google would answer 400, and a correct client never sends it."""


def require(condition, problem):
    if not condition:
        raise InvalidRequest(problem)


@cache
def _document(api):
    return json.loads(get_static_doc(*api))


def _methods(resource):
    yield from resource.get("methods", {}).values()
    for inner in resource.get("resources", {}).values():
        yield from _methods(inner)


@cache
def _routes(api):
    document = _document(api)
    return [
        (
            re.compile(
                re.sub(r"{\+?(\w+)}", r"(?P<\1>[^/:]+)", document["servicePath"] + m["path"])
            ),
            m,
        )
        for m in _methods(document)
        if m["httpMethod"] == "GET"
    ]


def validate(path, pairs):
    """The id of the method, its arguments, and its parsed field mask."""
    document = _document(api := ("sheets", "v4") if path.startswith("/v4/") else ("drive", "v3"))
    routes = [(found, m) for regex, m in _routes(api) if (found := regex.fullmatch(path[1:]))]
    require(routes, f"no method reads {path}")
    found, method = routes[0]
    arguments = {name: unquote(value) for name, value in found.groupdict().items()}
    known = document["parameters"] | method["parameters"]
    for name, value in pairs:
        require(name in known and not known[name].get("deprecated"), f"unknown parameter {name}")
        require(name not in arguments, f"{name} is given twice")
        arguments[name] = _typed(name, value, known[name])
    for name, rule in known.items():
        require(name in arguments or not rule.get("required"), f"{name} is required")
    mask = parse_mask(arguments.get("fields", ""))
    _check_mask(mask, method.get("response", {}), document["schemas"])
    return method["id"], arguments, mask


def _typed(name, value, rule):
    problem = f"invalid {name}: {value}"
    require(value in rule.get("enum", [value]), problem)
    if rule["type"] == "boolean":
        require(value in ("true", "false"), problem)
        return value == "true"
    if rule["type"] == "integer":
        require(value.isdigit(), problem)
        require(
            int(rule.get("minimum", 0)) <= int(value) <= int(rule.get("maximum", value)), problem
        )
        return int(value)
    return value


def parse_mask(text):
    """`a,b(c)` as {"a": {}, "b": {"c": {}}}."""
    stack, last = [{}], None
    for token in re.findall(r"[()]|[^(),\s]+", text):
        if token == "(":
            stack.append(last)
        elif token == ")":
            stack.pop()
        else:
            last = stack[-1]
            for name in token.split("/"):
                last = last.setdefault(name, {})
    require(len(stack) == 1, f"invalid field selection {text}")
    return stack[0]


def _check_mask(mask, schema, schemas):
    schema = schema.get("items", schema)
    properties = schemas.get(schema.get("$ref"), schema).get("properties", {})
    for name, inner in mask.items():
        require(name in properties, f"invalid field selection {name}")
        _check_mask(inner, properties[name], schemas)


def select(data, mask):
    if not mask:
        return data
    if isinstance(data, list):
        return [select(item, mask) for item in data]
    return {name: select(data[name], inner) for name, inner in mask.items() if name in data}


def parse_query(text):
    """A test of a resource, for the part of the search language that has no `contains` or `not`."""
    tokens = _QUERY_TOKEN.findall(text)
    problem = f"invalid q: {text}"
    require(not _QUERY_TOKEN.sub("", text).strip(), problem)

    def take():
        require(tokens, problem)
        return tokens.pop(0)

    def value(token):
        require(token[0] == "'" or token in ("true", "false"), problem)
        return re.sub(r"\\(.)", r"\1", token[1:-1]) if token[0] == "'" else token == "true"

    def joined(word, combine, part):
        tests = [part()]
        while tokens[:1] == [word]:
            take()
            tests.append(part())
        return lambda item: combine(test(item) for test in tests)

    def either():
        return joined("or", any, lambda: joined("and", all, term))

    def term():
        if (left := take()) == "(":
            test = either()
            require(take() == ")", problem)
            return test
        operator, right = take(), take()
        if (operator, right) == ("in", "parents"):
            parent = value(left)
            return lambda item: parent in item["parents"]
        require(left in ("name", "mimeType", "trashed") and operator in ("=", "!="), problem)
        wanted = value(right)
        return lambda item: (item[left] == wanted) == (operator == "=")

    if not tokens:
        return lambda item: True
    test = either()
    require(not tokens, problem)
    return test
