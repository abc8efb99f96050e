"""Rows like those that companies keep: skewed, with NULLs, unique ids and accented text."""

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.random import Generator

from benchmarks.data import FIRST_DAY, SEED

_SYLLABLES = "an be co da el fi go ha in jo ka li mo ne or pa qu ri st te un ve wi th er"
_ACCENTED = ("é", "ł", "ü", "ñ", "ż")
_COUNTRIES = ("US", "DE", "GB", "PL", "FR", "ES", "IT", "NL", "BR", "JP", "SE", "CA", "AU", "MX")
_STATUSES = ("delivered", "shipped", "paid", "pending", "cancelled", "refunded")
_DOMAINS = ("@example.com", "@example.org", "@mail.example.net", "@shop.example")
_MISTAKES = {"created_at": "0000-00-00 00:00:00", "quantity": "two", "amount": "n/a"}
_BAD_SHARE = 0.1
_WIDE_COLUMNS = 500


def orders(random: Generator, ids: np.ndarray) -> pa.Table:
    size = len(ids)
    words = [_skewed(random, _words(), size) for _ in range(5)]
    sessions = pa.array(np.frombuffer(random.bytes(16 * size).hex().encode(), "S32"))
    return pa.table(
        {
            "order_id": ids,
            "created_at": _times(random, ids),
            "session": sessions.cast(pa.string()),
            "email": _emails(random, size),
            "country": _skewed(random, _COUNTRIES, size),
            "status": _skewed(random, _STATUSES, size),
            "sku": _skus(random, size),
            "quantity": random.geometric(0.6, size),
            "amount": pa.array(_prices(random, size)).cast(pa.decimal128(12, 2)),
            "weight_kg": _sparse(random, pa.array(random.lognormal(0, 1, size).round(3)), 0.1),
            "is_gift": random.random(size) < 0.05,
            "note": _sparse(random, _joined(*words[:2], ",", *words[2:], between=" "), 0.8),
        }
    )


def spoiled_orders(random: Generator, ids: np.ndarray) -> pa.Table:
    """A tenth of the rows, scattered, have one value that does not fit its column."""
    rows = with_times_as_text(orders(random, ids))
    mistakes = random.integers(round(len(_MISTAKES) / _BAD_SHARE), size=len(ids))
    for number, (name, mistake) in enumerate(_MISTAKES.items()):
        values = pc.if_else(mistakes == number, mistake, rows[name].cast(pa.string()))
        rows = rows.set_column(rows.column_names.index(name), name, values)
    return rows


def nested_orders(random: Generator, ids: np.ndarray) -> pa.Table:
    size = len(ids)

    def struct(**fields: pa.Array | np.ndarray) -> pa.Array:
        return pa.StructArray.from_arrays(list(map(pa.array, fields.values())), list(fields))

    def lists(lengths: np.ndarray, values: Callable[[int], pa.Array]) -> pa.Array:
        offsets = np.concatenate([[0], lengths.cumsum()])
        return pa.ListArray.from_arrays(offsets, values(int(offsets[-1])))

    def items(count: int) -> pa.Array:
        quantity = random.geometric(0.6, count)
        return struct(sku=_skus(random, count), quantity=quantity, price=_prices(random, count))

    address = struct(
        country=_skewed(random, _COUNTRIES, size),
        city=_skewed(random, _words()[:2000], size),
        street=_sparse(random, _skewed(random, _words(), size), 0.1),
    )
    customer = struct(
        id=random.integers(2_000_000, size=size), email=_emails(random, size), address=address
    )
    return pa.table(
        {
            "order_id": ids,
            "created_at": _times(random, ids),
            "customer": customer,
            "items": lists(random.geometric(0.35, size), items),
            "tags": lists(random.poisson(1.5, size), lambda n: _skewed(random, _words()[:50], n)),
        }
    )


def wide_profiles(random: Generator, ids: np.ndarray) -> pa.Table:
    """As a CRM exports them: every kind of column, from full to nearly empty."""
    size = len(ids)
    kinds: dict[str, Callable[[], pa.Array]] = {
        "count": lambda: pa.array(random.geometric(0.01, size)),
        "score": lambda: pa.array(random.normal(size=size)),
        "label": lambda: _skewed(random, _words()[:30], size),
        "text": lambda: _skewed(random, _words(), size),
        "flag": lambda: pa.array(random.random(size) < 0.3),
        "seen": lambda: _times(random, random.integers(10_000_000, size=size)),
    }
    columns = {"id": pa.array(ids)}
    for number in range(1, _WIDE_COLUMNS):
        kind = list(kinds)[number % len(kinds)]
        columns[f"{kind}_{number}"] = _sparse(random, kinds[kind](), number % 7 * 0.15)
    return pa.table(columns)


def articles(random: Generator, ids: np.ndarray) -> pa.Table:
    """Bodies of about 5,000 characters, a few of them forty times that, with quotes and lines."""
    prose = _prose()
    lengths = random.lognormal(8, 1, len(ids)).clip(100, 200_000).astype(int)
    starts = random.integers(len(prose) - lengths)
    bodies = [prose[at : at + n].strip() for at, n in zip(starts, lengths, strict=True)]
    titles = _joined(*(_skewed(random, _words(), len(ids)) for _ in range(6)), between=" ")
    return pa.table({"id": ids, "created_at": _times(random, ids), "title": titles, "body": bodies})


SHAPES = {
    "orders": (orders, "orders"),
    "spoiled": (spoiled_orders, "orders, a tenth of them bad"),
    "nested": (nested_orders, "orders with structs and lists"),
    "wide": (wide_profiles, f"rows of {_WIDE_COLUMNS} columns"),
    "articles": (articles, "articles of about 5 kB"),
}


def with_times_as_text(rows: pa.Table) -> pa.Table:
    at = rows.column_names.index("created_at")
    if pa.types.is_string(rows[at].type):
        return rows
    text = _joined(pc.replace_substring(rows[at].cast("timestamp[s]").cast("str"), " ", "T"), "Z")
    return rows.set_column(at, "created_at", text)


@cache
def _words() -> pa.Array:
    random, parts = np.random.default_rng(SEED), [*_SYLLABLES.split() * 4, *_ACCENTED]
    draws = (random.integers(len(parts), size=length) for length in random.integers(2, 6, 30_000))
    return pa.array(["".join(parts[index] for index in draw) for draw in draws])


@cache
def _prose() -> str:
    random, size = np.random.default_rng(SEED), 2_000_000
    gaps = _skewed(random, [" "] * 30 + [", ", ". ", ", ", ". ", ".\n", ' "'], size)
    return "".join(_joined(_skewed(random, _words(), size), gaps).to_pylist())


def _skewed(random: Generator, values: Sequence[str] | pa.Array, size: int) -> pa.Array:
    """The first values are far commoner than the last."""
    return pa.array(values).take((len(values) * random.random(size) ** 3).astype(int))


def _sparse(random: Generator, values: pa.Array, null_share: float) -> pa.Array:
    return pc.if_else(random.random(len(values)) < null_share, None, values)


def _joined(*parts: pa.Array | str, between: str = "") -> pa.Array:
    return pc.binary_join_element_wise(*parts, between)


def _times(random: Generator, ids: np.ndarray) -> pa.Array:
    """They rise with the id, though not strictly."""
    seconds = (ids * 3 + random.integers(600, size=len(ids))).astype("timedelta64[s]")
    return pa.array(np.datetime64(FIRST_DAY, "us") + seconds, pa.timestamp("us", "UTC"))


def _emails(random: Generator, size: int) -> pa.Array:
    numbers = pa.array(random.integers(1000, size=size)).cast(pa.string())
    return _joined(_skewed(random, _words(), size), numbers, _skewed(random, _DOMAINS, size))


def _skus(random: Generator, size: int) -> pa.Array:
    numbers = 100_000 + (50_000 * random.random(size) ** 3).astype(int)
    return _joined("SKU-", pa.array(numbers).cast(pa.string()))


def _prices(random: Generator, size: int) -> np.ndarray:
    return random.lognormal(3.5, 1, size).round(2)
