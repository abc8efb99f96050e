"""Hand-written readers of a page of files into Arrow: told the layout, and checking little."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial, reduce
from io import BytesIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as csv
import pyarrow.parquet as pq

from benchmarks.contenders import DATE_FORMAT, ENCODING, HEADER, TITLE_ROWS
from benchmarks.contenders.tasks import MONEY, Task

File = str | bytes  # a path, or what was downloaded

_TYPES = {
    "INT64": pa.int64(),
    "FLOAT64": pa.float64(),
    "BOOL": pa.bool_(),
    "STRING": pa.string(),
    "TIMESTAMP": pa.timestamp("us", "UTC"),
    "DATETIME": pa.timestamp("us"),
    MONEY: pa.decimal128(12, 2),
}
_SPELLINGS = {
    "INT64": r"^-?\d{1,18}$",
    "FLOAT64": r"^-?\d+(\.\d+)?([eE][-+]?\d+)?$",
    "BOOL": r"^(true|false)$",
    "TIMESTAMP": r"^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ$",
    MONEY: r"^-?\d{1,10}(\.\d\d?)?$",
}
_PIECE_BYTES = 64 << 20  # a larger file is read in pieces, so that memory stays bounded
_PIECE_ROWS = 500_000


def read(task: Task, files: Sequence[File]) -> Iterator[pa.Table]:
    return _READERS[task.format](task, files)


def split_off_bad_rows(task: Task, text: pa.Table) -> tuple[pa.Table, pa.Table]:
    """The good rows, typed, and the others. Arrow's casts can only fail as a whole."""
    fits = (
        pc.match_substring_regex(text[name], _SPELLINGS[type_]).fill_null(True)
        for name, type_ in task.columns.items()
        if type_ in _SPELLINGS
    )
    good = reduce(pc.and_, fits)
    return text.filter(good).cast(_schema(task)), text.filter(pc.invert(good))


def _schema(task: Task) -> pa.Schema:
    return pa.schema({name: _TYPES[type_] for name, type_ in task.columns.items()})


def _parquet(task: Task, files: Sequence[File]) -> Iterator[pa.Table]:
    if isinstance(files[0], bytes):
        yield pa.concat_tables(pq.ParquetFile(pa.BufferReader(file)).read() for file in files)
    elif os.path.getsize(files[0]) < _PIECE_BYTES:
        yield pq.read_table(files, partitioning=None)
    else:
        for file in files:
            for batch in pq.ParquetFile(file).iter_batches(_PIECE_ROWS):
                yield pa.Table.from_batches([batch])


def _csv(task: Task, files: Sequence[File]) -> Iterator[pa.Table]:
    types = dict.fromkeys(task.columns, pa.string()) if task.quarantines else _schema(task)
    parse = partial(
        csv.read_csv,
        parse_options=csv.ParseOptions(newlines_in_values=task.has_line_breaks),
        convert_options=csv.ConvertOptions(
            column_types=types, null_values=[""], strings_can_be_null=True
        ),
    )
    if task.has_line_breaks:  # the text cannot be cut at just any line's end
        yield from map(parse, files)
        return
    headless = csv.ReadOptions(column_names=list(task.columns))
    for text in _whole_lines(files, skips_header=True):
        yield parse(pa.BufferReader(text), headless)


def _jsonl(task: Task, files: Sequence[File]) -> Iterator[pa.Table]:
    from pyarrow import json

    options = json.ParseOptions(explicit_schema=_schema(task))
    for text in _whole_lines(files, skips_header=False):
        yield json.read_json(pa.BufferReader(text), parse_options=options)


def _whole_lines(files: Sequence[File], skips_header: bool) -> Iterator[bytes]:
    """Small files joined and large ones cut, so that each call of a parser fills every core."""
    pieces: list[bytes] = []
    size = 0
    for file in files:
        with BytesIO(file) if isinstance(file, bytes) else open(file, "rb") as stream:
            unread = stream.seek(0, os.SEEK_END)  # asking for more would allocate it
            stream.seek(0)
            if skips_header:
                stream.readline()
            while piece := stream.read(min(unread, _PIECE_BYTES)):
                pieces += (piece, stream.readline())
                size += len(piece)
                if size >= _PIECE_BYTES:
                    yield b"".join(pieces)
                    pieces, size = [], 0
    if pieces:
        yield b"".join(pieces)


def _on_every_core(
    read_one: Callable[[Task, str], pa.Table], task: Task, files: Sequence[str]
) -> Iterator[pa.Table]:
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        yield pa.concat_tables(pool.map(partial(read_one, task), files))


def _workbook(task: Task, path: str) -> pa.Table:
    import fastexcel

    texts = {name: "string" for name, type_ in task.columns.items() if type_ == "STRING"}
    sheet = fastexcel.read_excel(path).load_sheet(0, dtypes=texts, eager=True)
    return pa.Table.from_batches([sheet]).cast(_schema(task))


def _payments(task: Task, path: str) -> pa.Table:
    types = dict.fromkeys(HEADER, pa.string()) | {"paid_on": pa.dictionary(pa.int32(), pa.string())}
    rows = csv.read_csv(
        path,
        csv.ReadOptions(encoding=ENCODING, skip_rows=TITLE_ROWS + 1, column_names=list(HEADER)),
        csv.ParseOptions(delimiter=";"),
        csv.ConvertOptions(column_types=types),
    )
    days = rows["paid_on"].combine_chunks()  # each distinct date is parsed once
    paid_on = pc.strptime(days.dictionary, DATE_FORMAT, "s").cast(pa.date32()).take(days.indices)
    amount = pc.replace_substring(pc.replace_substring(rows["amount"], " ", ""), ",", ".")
    # The type that our NUMERIC column has.
    return rows.set_column(1, "paid_on", paid_on).set_column(
        3, "amount", amount.cast(pa.decimal128(38, 9))
    )


_READERS = {
    "parquet": _parquet,
    "csv": _csv,
    "jsonl": _jsonl,
    "xlsx": partial(_on_every_core, _workbook),
    "payments": partial(_on_every_core, _payments),
}
