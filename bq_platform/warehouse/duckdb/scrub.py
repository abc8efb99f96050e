"""DuckDB leaves deleted values in the file's free blocks, where a new mask must reach them."""

import os
import shutil
from pathlib import Path

import duckdb

from bq_platform.errors import PlatformError
from bq_platform.warehouse.duckdb.connection import Connection, first_line
from bq_platform.warehouse.duckdb.dialect import CATALOG
from bq_platform.warehouse.duckdb.objects import SQL


def copy_afresh(connection: Connection, path: Path) -> None:
    """The connection is left on the former file, and must be closed before the lock is let go."""
    path = path.resolve()
    fresh = path.with_name(f"{path.name}.fresh")
    leftovers = (fresh, Path(f"{fresh}.wal"))
    for file in leftovers:
        file.unlink(missing_ok=True)
    try:
        connection.execute(
            f"CHECKPOINT {CATALOG}; ATTACH {SQL.string(str(fresh))} AS _bqp_copy (TYPE duckdb); "
            f"COPY FROM DATABASE {CATALOG} TO _bqp_copy; CHECKPOINT _bqp_copy; DETACH _bqp_copy"
        )
        shutil.copymode(path, fresh)
        os.replace(fresh, path)
    except (duckdb.Error, OSError) as error:
        raise PlatformError(
            f"the table is masked, but {path.name} could not be copied afresh, so its free blocks "
            f"may keep former values: {first_line(error)} Copy it with DuckDB's COPY FROM DATABASE."
        ) from None
    finally:
        for file in leftovers:
            file.unlink(missing_ok=True)
