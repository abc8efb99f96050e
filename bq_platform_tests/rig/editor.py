"""`platform.yaml` as an editor with the JSON Schema sees it."""

import json
from functools import cache

import jsonschema
import yaml

from bq_platform.config.json_schema import json_schema


def complaints(text):
    data = json.loads(json.dumps(yaml.safe_load(text), default=str))  # an editor has no dates
    return [error.message for error in _validator().iter_errors(data)]


@cache
def _validator():
    return jsonschema.Draft7Validator(json_schema())
