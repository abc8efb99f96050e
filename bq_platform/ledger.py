"""The record of what a table holds. It is stored beside the table and commits with its rows."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import date, datetime
from typing import Literal

import msgspec

from bq_platform.config.names import TableName
from bq_platform.errors import ConfigError
from bq_platform.schema.columns import Schema

FORMAT_VERSION = 1
HEAD_ID = "head"


class Entry(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """One unit: a version of a file, or any other slice of a source that loads or fails whole."""

    # loaded: its rows are in. missing: they stay, though the file is gone. superseded: they stay,
    # though the file has changed since. held: it has no rows in the table.
    state: Literal["loaded", "missing", "superseded", "held"]
    identity: str  # what makes two versions "the same file"
    source: str
    day: date
    modified: int  # microseconds since 1970, when this content was first seen
    unit_id: str = ""
    checksum: str = ""
    stamp: str = ""  # size, times, inode or generation: cheap evidence that nothing changed
    size: int = 0
    parts: dict[str, str | None] = {}
    settings: str = ""  # a digest of the options it was read under
    records: int = 0  # counted at the source, before any transform
    rows: int = 0
    rejected: int = 0
    reason: str = ""


class Dedupe(msgspec.Struct, frozen=True, omit_defaults=True):
    key: tuple[str, ...]
    by: str | None = None  # None: the newest row wins
    highest: bool = True
    as_table: bool = False


class Layout(msgspec.Struct, frozen=True, omit_defaults=True):
    """How a warehouse arranges and presents the rows. It changes none of them."""

    partition_by: str | None = None
    cluster_by: tuple[str, ...] | None = None
    description: str = ""


class Head(msgspec.Struct, frozen=True, omit_defaults=True):
    """What is true of the table as a whole."""

    format: int
    columns: Schema = ()
    dedupe: Dedupe | None = None
    layout: Layout = Layout()
    storage: str = ""  # the warehouse's own name for the physical table that has these rows
    has_rejects: bool = False
    settings: str = ""
    units_issued: int = 0
    loaded_at: datetime | None = None
    # Day -> ledger version, for loads that no Dagster run reported under that day's partition.
    unannounced: dict[date, int] = {}


@dataclass(frozen=True)
class Ledger:
    version: int = 0  # goes up by one with each commit
    head: Head | None = None
    entries: dict[str, Entry] = field(default_factory=dict)

    @classmethod
    def decode(cls, name: TableName, rows: Iterable[tuple[str, int, str]]) -> "Ledger":
        """From stored (id, version, record) rows."""
        records = {id_: (version, record) for id_, version, record in rows}
        if HEAD_ID not in records:
            raise ConfigError(
                f"the ledger {name.ledger} has been emptied, so it is unknown what the table "
                "holds. Restore it, or drop it and the table to load everything again."
            )
        version, head = records.pop(HEAD_ID)
        if not head:
            return cls(version)
        if msgspec.json.decode(head)["format"] > FORMAT_VERSION:
            raise ConfigError(f"a newer bq_platform wrote {name.ledger}. Upgrade this one.")
        decode = msgspec.json.Decoder(Entry).decode
        entries = {id_: decode(record) for id_, (_, record) in records.items()}
        return cls(version, msgspec.json.decode(head, type=Head), entries)

    @property
    def stored(self) -> list[Entry]:
        """The units that have rows in the table."""
        return [entry for entry in self.entries.values() if entry.state != "held"]

    @property
    def held(self) -> list[Entry]:
        return [entry for entry in self.entries.values() if entry.state == "held"]


def encode(record: Entry | Head) -> str:
    return msgspec.json.encode(record).decode()


# A unit id starts with the unit's modified time, so SQL can tell the newest row without a join.
UNIT_ID_TIME_WIDTH = 14


def unit_id(modified: int, serial: int) -> str:
    return f"{max(modified, 0):0{UNIT_ID_TIME_WIDTH}x}{serial:08x}"
