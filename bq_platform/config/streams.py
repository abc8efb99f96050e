"""What the options of all API sources share."""

from typing import ClassVar

from pydantic import Field

from bq_platform.config.base import SourceModel


class StreamConfig(SourceModel):
    default_every: ClassVar[str] = "15m"

    max_records: int | None = Field(None, ge=1)

    @property
    def own_key(self) -> tuple[str, ...]:
        """The key of a table that declares none."""
        return ()

    @property
    def has_cursor(self) -> bool:
        return False
