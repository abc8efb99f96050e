"""Downloads files before they are asked for, in the order in which they will be."""

import weakref
from collections import OrderedDict
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from threading import Lock
from typing import Generic, TypeVar

from bq_platform.sources.files.store import Listed

AHEAD_BYTES = 64 << 20
AHEAD_FILES = 1024  # enough for all the groups of small files that are read at one time
_T = TypeVar("_T")


class Prefetcher(Generic[_T]):
    """Starts nothing before the first `take`, and cancels what is left when it is dropped."""

    def __init__(self, start: Callable[[Listed], Future[_T]], files: Iterable[Listed] = ()) -> None:
        self._start = start
        # A file too large to wait in the buffer is fetched when a reader gets to it.
        self._waiting = OrderedDict((f.identity, f) for f in files if f.size <= AHEAD_BYTES)
        self._ahead: dict[str, Future[_T]] = {}
        self._ahead_bytes = 0
        self._lock = Lock()
        weakref.finalize(self, _cancel, self._ahead)

    def take(self, file: Listed) -> _T:
        """Any file, expected or not. Safe to call from several threads."""
        with self._lock:
            if download := self._ahead.pop(file.identity, None):
                self._ahead_bytes -= file.size
            else:
                self._waiting.pop(file.identity, None)
                download = self._start(file)
            self._fill()
        try:
            return download.result()
        finally:
            download.cancel()  # if the wait was interrupted
            del download  # or a failure's traceback would hold the failure, and all of this

    def _fill(self) -> None:
        while self._waiting and len(self._ahead) < AHEAD_FILES:
            file = next(iter(self._waiting.values()))
            if self._ahead_bytes + file.size > AHEAD_BYTES:
                return
            del self._waiting[file.identity]
            self._ahead[file.identity] = self._start(file)
            self._ahead_bytes += file.size


def _cancel(downloads: dict[str, Future[_T]]) -> None:
    for download in downloads.values():
        download.cancel()
    downloads.clear()
