"""Places that hold files."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import BinaryIO

import xxhash

from bq_platform.errors import PlatformError
from bq_platform.sources.files.pattern import Pattern

IN_MEMORY_BYTES = 16 << 20  # files up to this size are read in one go


class MissingFolderError(PlatformError):
    """The URL's fixed part does not exist."""


@dataclass(slots=True)
class Listed:
    path: str  # below the URL's fixed part
    address: str  # how the store finds it again
    size: int
    modified: int  # microseconds since 1970
    stamp: str  # differs whenever the content may


class Store(ABC):
    @abstractmethod
    def list(self, pattern: Pattern) -> Iterator[Listed]:
        """At least the files that match. Raises rather than leave any out."""

    @abstractmethod
    def open(self, file: Listed) -> AbstractContextManager[BinaryIO]:
        """A seekable stream of the listed version. Raises `UnsettledError` for any other."""


def checksum(stream: BinaryIO) -> str:
    digest = xxhash.xxh3_128()
    while block := stream.read(1 << 20):
        digest.update(block)
    stream.seek(0)
    return digest.hexdigest()
