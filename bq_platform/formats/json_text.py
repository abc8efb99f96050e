"""JSON and JSON Lines. Which of the two a file is shows in its content, whatever its name."""

import io
import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain
from typing import Any, BinaryIO

import msgspec
import numpy as np
import pyarrow as pa

from bq_platform.config.sources import FilesConfig
from bq_platform.config.table import TableOptions
from bq_platform.errors import BadDataError
from bq_platform.formats.text_stream import CHUNK_CHARACTERS, next_line, text_of
from bq_platform.schema import arrays, names, records
from bq_platform.schema.batch import BadRow, Batch

MAX_DOCUMENT_CHARACTERS = 256 << 20  # a JSON document is read whole; JSON Lines are streamed


def read(stream: BinaryIO, _: str, options: FilesConfig, table: TableOptions) -> Iterator[Batch]:
    with text_of(stream, options) as text:
        start = text.read(CHUNK_CHARACTERS).removeprefix("\ufeff")
        if not start.strip():
            raise BadDataError("it is empty. Write [] for no records, or `exclude` the file.")
        # An object on a line of its own, with another after it.
        if re.match(r"\s*\{[^\r\n]*[\r\n]\s*\{", start) or _is_one_line(start):
            lines = io.StringIO(start + next_line(text), newline="")
            items: Iterable[tuple[int, str]] = enumerate(
                chain(lines, iter(lambda: next_line(text), "")), 1
            )
        else:
            items = _document_items(start + text.read(MAX_DOCUMENT_CHARACTERS), table)
        yield from _batches(items, table)


def _is_one_line(text: str) -> bool:
    """A lone record, as opposed to a document that is pretty-printed or wraps its records."""
    return bool(re.fullmatch(r"\s*\{[^\r\n\[]*\s*", text)) and len(text) < CHUNK_CHARACTERS


def _document_items(document: str, table: TableOptions) -> Iterator[tuple[int, str]]:
    if len(document) > MAX_DOCUMENT_CHARACTERS:
        raise BadDataError(
            f"it is one JSON document of over {MAX_DOCUMENT_CHARACTERS >> 20} million characters. "
            "Save it as JSON Lines, which have no such limit."
        )
    decoder = json.JSONDecoder(parse_float=str, parse_int=str)
    space = re.compile(r"\s*")
    position, line, counted_to = _records_start(document, table), 1, 0
    in_array = document[position] == "["
    position += in_array
    try:
        while True:
            position = space.match(document, position).end()  # type: ignore[union-attr]
            if document[position : position + 1] == ("]" if in_array else ""):
                break
            _, end = decoder.raw_decode(document, position)
            line += document.count("\n", counted_to, position)
            counted_to = position
            yield line, document[position:end]
            position = space.match(document, end).end()  # type: ignore[union-attr]
            position += in_array and document[position : position + 1] == ","
        if in_array and document.lstrip()[0] == "[" and document[position + 1 :].strip():
            raise json.JSONDecodeError("Extra data", document, position + 1)
    except json.JSONDecodeError as error:
        raise BadDataError(
            f"line {error.lineno}: it is not valid JSON ({error.msg.lower()}). "
            "Mend it, or let its writer finish."
        ) from None
    except RecursionError:
        raise BadDataError(records.TOO_DEEP) from None


def _records_start(document: str, table: TableOptions) -> int:
    """Past a wrapper such as {"data": […]}, if that is where the declared columns are."""
    start = len(document) - len(document.lstrip())
    try:
        members = (
            msgspec.json.decode(document, type=dict[str, msgspec.Raw]) if table.columns else {}
        )
    except (msgspec.DecodeError, RecursionError):
        return start
    lists = [bytes(raw).decode() for raw in members.values() if re.match(rb"\[\s*[{\]]", raw)]
    wanted = names.spellings(table)
    is_record = len(names.match(wanted, list(members))) * 2 > len(wanted)
    return document.index(lists[0]) if len(lists) == 1 and not is_record else start


def _batches(items: Iterable[tuple[int, str]], table: TableOptions) -> Iterator[Batch]:
    pending: list[tuple[int, str]] = []
    size = done = 0
    for item in items:
        if item[1].strip():
            pending.append(item)
            size += len(item[1])
        if size >= CHUNK_CHARACTERS:
            yield _batch(pending, done, table)
            pending, size, done = [], 0, done + len(pending)
    if pending or not done:
        yield _batch(pending, done, table)


def _batch(items: list[tuple[int, str]], done: int, table: TableOptions) -> Batch:
    good: list[dict[str, Any]] = []
    positions, bad = [], []
    for position, (line, text) in enumerate(items):
        try:
            record = records.decode(text)
        except ValueError:
            record = None
        if isinstance(record, dict):
            good.append(record)
            positions.append(position)
        else:
            bad.append(BadRow(line, None, text.strip(), "it is not a JSON object. Mend it."))
    return replace(
        records.batch(good, table),
        numbers=arrays.numbers(np.array(positions) + done + 1, pa.int64()),
        lines=arrays.numbers([items[at][0] for at in positions], pa.int64()),
        unreadable=bad,
    )
