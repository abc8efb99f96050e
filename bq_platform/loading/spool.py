"""Conformed rows waiting for their commit: in memory while they are few, then on disk."""

import os
from collections.abc import Iterator
from tempfile import TemporaryFile
from threading import RLock
from typing import IO, NamedTuple

import pyarrow as pa

from bq_platform.errors import disk_errors
from bq_platform.ledger import Entry

_WRITE_OPTIONS = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)


class _OnDisk(NamedTuple):
    offset: int
    length: int


class _Item(NamedTuple):
    unit: Entry | None
    rows: "pa.Table | _OnDisk"
    size: int


class Allowance:
    """Memory that spools may fill before they go to disk."""

    def __init__(self, size: int) -> None:
        self._left = size
        self._lock = RLock()  # a spool may be collected, and so give back, at any moment

    def take(self, size: int) -> bool:
        with self._lock:
            fits = size <= self._left
            self._left -= size * fits
        return fits

    def give_back(self, size: int) -> None:
        self.take(-size)


# For all the commits that a process is putting together, however many tables it syncs at once.
SHARED = Allowance(192 << 20)


class Spool:
    """The file has no name, so even a killed process leaves nothing behind."""

    def __init__(self, allowance: Allowance) -> None:
        self._allowance = allowance
        self._items: list[_Item] = []
        self._file: IO[bytes] | None = None
        self._in_memory = 0
        self.size = self.length = 0

    def __bool__(self) -> bool:
        return bool(self._items)

    def append(self, table: pa.Table, unit: Entry | None = None, size: int | None = None) -> None:
        """`size` is for a slice, which is smaller than the buffers that it shares."""
        if not table.num_rows:
            return
        size = table.get_total_buffer_size() if size is None else size
        self.size += size
        self.length += table.num_rows
        if self._allowance.take(size):
            self._in_memory += size
            self._items.append(_Item(unit, table, size))
            return
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, table.schema, options=_WRITE_OPTIONS) as writer:
            writer.write_table(table)
        self._items.append(_Item(unit, self._write(sink.getvalue()), size))

    def absorb(self, other: "Spool", unit: Entry | None) -> None:
        """Take over another spool's rows, as those of `unit`."""
        length = self.length + other.length
        if self._file is None:
            self._file, other._file = other._file, None
        for _, rows, size in other._items:
            if isinstance(rows, _OnDisk):
                place = self._write(other._read(rows)) if other._file else rows
                self._items.append(_Item(unit, place, size))
                self.size += size
            else:
                self.append(rows, unit, size)
        self.length = length
        other.close()

    def __iter__(self) -> Iterator[tuple[Entry | None, pa.Table, int]]:
        for unit, rows, size in self._items:
            on_disk = isinstance(rows, _OnDisk)
            yield unit, pa.ipc.open_stream(self._read(rows)).read_all() if on_disk else rows, size

    def close(self) -> None:
        self._items = []
        if self._in_memory:
            self._allowance.give_back(self._in_memory)
            self._in_memory = 0
        if self._file:
            self._file.close()
            self._file = None

    __del__ = close

    def _write(self, data: bytes) -> _OnDisk:
        with disk_errors():
            self._file = self._file or TemporaryFile(prefix="bqp-spool-")  # noqa: SIM115
            offset = self._file.seek(0, os.SEEK_END)
            self._file.write(data)
            self._file.flush()
        return _OnDisk(offset, len(data))

    def _read(self, item: _OnDisk) -> bytes:
        assert self._file
        with disk_errors():
            self._file.seek(item.offset)
            return self._file.read(item.length)
