"""The Dagster instance that `bqp dev` and `bqp demo` share, inside the project's folder."""

import os
from pathlib import Path

import yaml

SETTINGS = {
    "telemetry": {"enabled": False},
    "nux": {"enabled": False},  # a sign-up form over the first page
    "concurrency": {
        "runs": {"max_concurrent_runs": 4},
        # Each table is a pool. Racing runs are safe, but the loser's reading is wasted.
        "pools": {"default_limit": 1, "granularity": "run"},
    },
    "run_coordinator": {
        "module": "dagster.core.run_coordinator",
        "class": "QueuedRunCoordinator",
        "config": {"dequeue_interval_seconds": 1},
    },
    # Marks a run whose process was killed as failed, so that its table's sensor tries again.
    "run_monitoring": {"enabled": True, "poll_interval_seconds": 30},
    "retention": {"sensor": {"purge_after_days": {"skipped": 1}}},
}


def prepare_home(root: Path) -> Path:
    """`DAGSTER_HOME` if it is set. A `dagster.yaml` in the project overrides the settings."""
    if chosen := os.environ.get("DAGSTER_HOME"):
        return Path(chosen)
    home = root / ".dagster"
    home.mkdir(exist_ok=True)
    own = root / "dagster.yaml"
    overrides = yaml.safe_load(own.read_text(encoding="utf-8")) if own.is_file() else None
    (home / "dagster.yaml").write_text(yaml.safe_dump(SETTINGS | (overrides or {})), "utf-8")
    return home
