"""Small Arrow helpers.

`pa.array` and `pa.scalar` import pandas, a third of a small sync's time. Code that every load
runs builds its arrays here instead.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc


def numbers(values: Any, type_: pa.DataType) -> pa.Array:
    """An array of any integer-backed type, from a sequence or a NumPy array."""
    data = np.ascontiguousarray(values, dtype=f"int{type_.bit_width}")
    return pa.Array.from_buffers(type_, len(data), [None, pa.py_buffer(data)])


def strings(values: Sequence[str | None]) -> pa.Array:
    encoded = [b"" if value is None else value.encode() for value in values]
    offsets = np.cumsum([0, *map(len, encoded)], dtype="int64")
    valid = np.packbits(np.array([value is not None for value in values], bool), bitorder="little")
    buffers = [pa.py_buffer(part) for part in (valid, offsets, b"".join(encoded))]
    return pa.Array.from_buffers(pa.large_string(), len(encoded), buffers).cast(pa.string())


def integer(value: int) -> pa.Scalar:
    return numbers([value], pa.int64())[0]


def string(value: str) -> pa.Scalar:
    return strings([value])[0]


def only_where(condition: pa.Array, values: pa.Array) -> pa.Array:
    """`values`, with NULL wherever the condition is not true."""
    return pc.if_else(condition, values, pa.nulls(1, values.type)[0])


def positions(condition: pa.Array) -> list[int]:
    return list(pc.indices_nonzero(condition).to_pylist())


def whole(values: pa.Array | pa.ChunkedArray) -> pa.Array:
    if not isinstance(values, pa.ChunkedArray):
        return values
    if values.num_chunks == 0:
        return pa.nulls(0, values.type)
    return values.chunk(0) if values.num_chunks == 1 else values.combine_chunks()


def try_cast(values: pa.Array, type_: pa.DataType) -> pa.Array:
    """A safe cast that gives NULL for the values that fail it."""
    try:
        return values.cast(type_)
    except pa.ArrowInvalid:
        if len(values) == 1:
            return pa.nulls(1, type_)
    # Arrow stops at the first bad value without saying where, so halve until it is found.
    middle = len(values) // 2
    return pa.concat_arrays([try_cast(values[:middle], type_), try_cast(values[middle:], type_)])
