"""Short, exclusive visits to the DuckDB file.

DuckDB lets one process at a time use a file that is being written. Our own processes queue on a
lock file. Other programs know nothing of that lock, so they get a bounded wait.
"""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import duckdb
from filelock import FileLock, Timeout

from bq_platform.errors import PlatformError
from bq_platform.warehouse.duckdb.dialect import CATALOG, DuckDBStatements

QUEUE_SECONDS = 3600  # our own processes always let go, but a large rewrite takes a while
GROUP_ROWS = 122_880  # DuckDB's default
_CONFIG = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
}


@contextmanager
def connect(
    path: Path, write: bool, patience: float, group_rows: int = GROUP_ROWS
) -> Iterator[duckdb.DuckDBPyConnection]:
    """To read a file that does not exist yet is to read an empty warehouse."""
    try:
        if write or path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            lock = FileLock(f"{path}.lock", timeout=QUEUE_SECONDS, poll_interval=0.01)
            with lock, _attached(path, write, patience, group_rows) as connection:
                yield connection
        else:
            with _attached(Path(":memory:"), True, patience, group_rows) as connection:
                yield connection
    except Timeout:
        raise PlatformError(
            f"another bq_platform process has used {path.name} for over an hour. End it."
        ) from None
    except (
        duckdb.IOException,
        duckdb.FatalException,
        duckdb.TransactionException,
        OSError,
    ) as error:
        raise PlatformError(
            f"{path} could not be {'written' if write else 'read'}: {first_line(error)} "
            "Check the file, its permissions and the disk's free space."
        ) from None


@contextmanager
def _attached(
    path: Path, write: bool, patience: float, group_rows: int
) -> Iterator[duckdb.DuckDBPyConnection]:
    literal = DuckDBStatements().string
    mode = f"ROW_GROUP_SIZE {group_rows}" if write else "READ_ONLY"
    attach = f"ATTACH {literal(str(path))} AS {CATALOG} (TYPE duckdb, {mode})"
    deadline = time.monotonic() + patience
    with duckdb.connect(config={**_CONFIG, "temp_directory": f"{path}.tmp"}) as connection:
        while True:
            try:
                connection.execute(attach)
                break
            except (duckdb.IOException, duckdb.BinderException) as error:
                if not re.search(r"(?i)\block\b|already (open|attached)|used by", str(error)):
                    raise
                if time.monotonic() > deadline:
                    raise PlatformError(_in_use(path, patience, error)) from None
                time.sleep(0.1)
        connection.execute(f"USE {CATALOG}; SET enable_progress_bar = false")
        yield connection


def _in_use(path: Path, patience: float, error: Exception) -> str:
    holder = re.search(r"held in (.*?\(PID \d+\))", str(error))
    return (
        f"{path.name} is locked: {holder[1] if holder else 'another program'} has it open, and did "
        f"not let go in {patience:g} s. Close that connection (even a read-only one blocks loads), "
        "and sync again."
    )


def first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0].rstrip(".!") + "."
