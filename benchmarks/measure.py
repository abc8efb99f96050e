"""The time and memory that child processes use, under the same conditions for each."""

import json
import os
import shlex
import subprocess
import sys
import sysconfig
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median

Command = tuple[str, ...]

_PACKAGE = Path(__file__).resolve().parent
NO_NETWORK = {
    "RUNTIME__DLTHUB_TELEMETRY": "false",
    "DAGSTER_DISABLE_TELEMETRY": "1",
    "DO_NOT_TRACK": "1",
    "NO_GCE_CHECK": "true",
    "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",
}
# Without cached bytecode import time doubles; the others would aim `bqp` at a real project.
_UNSET = ("PYTHONDONTWRITEBYTECODE", "BQP_TARGET", "BQP_DIR", "GOOGLE_APPLICATION_CREDENTIALS")


class CommandError(Exception):
    """A measured command failed."""


@dataclass(frozen=True)
class Usage:
    wall_seconds: float
    cpu_seconds: float
    peak_mb: float


def measure(commands: Sequence[Command], folder: Path, may_exit_with: int = 0) -> Usage:
    """Runs the commands one after another: their times add up, and the highest peak counts."""
    steps = [_run(command, folder, may_exit_with) for command in commands]
    return Usage(
        sum(step.wall_seconds for step in steps),
        sum(step.cpu_seconds for step in steps),
        max(step.peak_mb for step in steps),
    )


def median_of(runs: Sequence[Usage]) -> Usage:
    return Usage(
        median(run.wall_seconds for run in runs),
        median(run.cpu_seconds for run in runs),
        median(run.peak_mb for run in runs),
    )


def compile_bytecode() -> None:
    folders = (_PACKAGE, _PACKAGE.parent / "bq_platform", sysconfig.get_path("purelib"))
    # Not checked: some packages ship templates named .py, which never compile and are never run.
    subprocess.run([sys.executable, "-m", "compileall", "-qq", *folders], capture_output=True)


def _run(command: Command, folder: Path, may_exit_with: int) -> Usage:
    environment = {name: value for name, value in os.environ.items() if name not in _UNSET}
    environment |= NO_NETWORK
    environment["PYTHONPATH"] = str(_PACKAGE.parent)
    environment["DLT_DATA_DIR"] = str(folder / "dlt")  # else its state outlives the run
    environment["DAGSTER_HOME"] = str(folder)
    environment["CLOUDSDK_CONFIG"] = str(folder / "gcloud")  # where nobody has logged in
    done = subprocess.run(
        [sys.executable, "-S", _PACKAGE / "stopwatch.py", *command],
        cwd=folder,
        env=environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    if done.returncode not in (0, may_exit_with):
        last_lines = "\n".join(done.stderr.splitlines()[-20:])
        raise CommandError(f"`{shlex.join(command)}` exited with {done.returncode}:\n{last_lines}")
    return Usage(**json.loads(done.stdout))
