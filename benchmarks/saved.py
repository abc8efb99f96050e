"""The results file: an entry for each workload, so that separate invocations add up."""

import json
from pathlib import Path
from typing import Any

Entry = dict[str, Any]


def load(file: Path) -> dict[str, Entry]:
    return json.loads(file.read_text())["workloads"] if file.exists() else {}


def save(file: Path, name: str, entry: Entry) -> None:
    """Replaces the workload's former entry whole, since only ratios taken in one run count."""
    draft = file.with_name(f"{file.name}.draft")
    draft.write_text(json.dumps({"workloads": load(file) | {name: entry}}, indent=2) + "\n")
    draft.replace(file)
