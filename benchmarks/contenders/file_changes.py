"""Follows rewritten and deleted files by hand, since neither dlt nor DuckDB does.

Every row goes to a raw table with its file's name, and SQL redoes only the keys that were touched.
"""

import json
import os
from collections.abc import Iterable
from typing import NamedTuple

from benchmarks.contenders import DATASET, KEY, TABLE
from benchmarks.contenders.tasks import Task

RAW = f"{TABLE}_raw"
_KEY = ", ".join(KEY)
WINNERS = f"SELECT {_KEY}, MAX(cost) AS cost FROM {{rows}} GROUP BY ALL"
_TOUCHED = f"{DATASET}.touched"
_LISTING = "listing.json"


class Changes(NamedTuple):
    is_first_load: bool
    stale: list[str]  # paths below the source, whose stored rows must go
    fresh: list[str]  # those that must be read


def take_changes(source: str) -> Changes:
    """Since the last call in this folder."""
    now = {
        f"{day.name}/{file.name}": file.stat().st_mtime_ns
        for day in os.scandir(source)
        for file in os.scandir(day)
    }
    before = {}
    if os.path.exists(_LISTING):
        with open(_LISTING) as file:
            before = json.load(file)
    with open(_LISTING, "w") as file:
        json.dump(now, file)
    stale = [path for path, modified in before.items() if now.get(path) != modified]
    fresh = [path for path, modified in now.items() if before.get(path) != modified]
    return Changes(not before, stale, sorted(fresh))


def before_appending(task: Task, changes: Changes) -> list[str]:
    if not changes.stale:
        return []
    rows = _rows_of(changes.stale)
    note_keys = [f"CREATE TABLE {_TOUCHED} AS SELECT {_KEY} FROM {rows}"]
    return [*(note_keys if task.stores_winners else []), f"DELETE FROM {rows}"]


def after_appending(task: Task, changes: Changes) -> list[str]:
    if changes.is_first_load:
        kind = "TABLE" if task.stores_winners else "VIEW"
        return [f"CREATE {kind} {TABLE} AS {WINNERS.format(rows=RAW)}"]
    if not task.stores_winners:
        return []
    statements = []
    if changes.stale:
        rivals = f"{RAW} SEMI JOIN {_TOUCHED} USING ({_KEY})"
        statements += [
            f"DELETE FROM {TABLE} WHERE ({_KEY}) IN (SELECT {_KEY} FROM {_TOUCHED})",
            f"INSERT INTO {TABLE} {WINNERS.format(rows=rivals)}",
            f"DROP TABLE {_TOUCHED}",
        ]
    if changes.fresh:
        statements.append(merge(WINNERS.format(rows=_rows_of(changes.fresh))))
    return statements


def merge(winners: str) -> str:
    return (
        f"MERGE INTO {TABLE} AS stored USING ({winners}) AS arriving USING ({_KEY}) "
        "WHEN MATCHED AND arriving.cost > stored.cost THEN UPDATE SET cost = arriving.cost "
        "WHEN NOT MATCHED THEN INSERT"
    )


def literals(texts: Iterable[str]) -> str:
    """Not bound parameters, because binding one imports pandas."""
    return ", ".join("'" + text.replace("'", "''") + "'" for text in texts)


def _rows_of(paths: list[str]) -> str:
    return f"{RAW} WHERE _source IN ({literals(paths)})"
