"""Where tables are written."""

from typing import Literal

from bq_platform.config.base import Model

LOCAL = "local"


class DuckDBTarget(Model):
    type: Literal["duckdb"]
    path: str = "warehouse.duckdb"
    lock_timeout: float = 30  # seconds to wait for another program to let go of the file


TargetConfig = DuckDBTarget
