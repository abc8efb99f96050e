"""A file's bytes as text, in the declared encoding."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

from bq_platform.config.sources import FilesConfig
from bq_platform.errors import BadDataError

CHUNK_CHARACTERS = 4 << 20
MAX_LINE_CHARACTERS = 32 << 20


@contextmanager
def text_of(stream: BinaryIO, options: FilesConfig) -> Iterator[io.TextIOWrapper]:
    text = io.TextIOWrapper(stream, options.encoding, newline="")
    try:
        # UTF-16 passes for most single-byte encodings, but for its NULs.
        if "\0" in text.read(4):
            raise UnicodeError
        text.seek(0)
        yield text
    except UnicodeError:
        raise BadDataError(
            f"its bytes are not {options.encoding} text. Set the source's `encoding` to the one it "
            "was saved in (such as utf-8, utf-16, cp1250 or cp1252)."
        ) from None
    finally:
        if not stream.closed:
            text.detach()  # the stream is the caller's to close


def next_line(text: io.TextIOWrapper) -> str:
    line = text.readline(MAX_LINE_CHARACTERS)
    if len(line) == MAX_LINE_CHARACTERS:
        raise BadDataError(
            f"it has a line of over {MAX_LINE_CHARACTERS >> 20} million characters, which is the "
            "limit. Check the source's `format`."
        )
    return line
