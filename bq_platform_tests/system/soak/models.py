"""Sources that keep changing, and what their tables must then hold.

Nothing here imports the product. The expected rows follow from the manual alone.
"""

import hmac
import json
from collections import Counter
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from itertools import count

import pyarrow as pa
import pyarrow.parquet as pq

TODAY = datetime.now(UTC).date()
START = TODAY - timedelta(days=10)
DAYS = [TODAY - timedelta(days=n) for n in (3, 2, 1)]
FILES_EVERY, STREAMS_EVERY = "5s", "10s"
MASK_KEY = "the soak's mask key, which guards nothing"


@dataclass
class Rows:
    """Exactly these, in any order."""

    columns: str
    rows: list

    def difference(self, found):
        wanted, found = Counter(map(_rounded, self.rows)), Counter(map(_rounded, found))
        return _described(missing=wanted - found, surplus=found - wanted)


@dataclass
class Versions(Rows):
    """A stream's history: the current rows, and whichever former ones a run happened to see."""

    former: list = field(default_factory=list)
    repeats: int = 1

    def difference(self, found):
        found = Counter(row for row in found if row[-1] is not None)  # or it marks a deletion
        allowed = Counter(dict.fromkeys([*self.rows, *self.former], self.repeats))
        return _described(missing=Counter(self.rows) - found, surplus=found - allowed)


def _rounded(row):
    return tuple(round(value, 6) if isinstance(value, float) else value for value in row)


def _described(**kinds):
    return "; ".join(
        f"{rows.total()} {kind}, such as {repr(next(iter(rows)))[:200]}"
        for kind, rows in kinds.items()
        if rows
    )


def replace_file(path, content):
    """So that no reader sees a part of it."""
    draft = path.with_name(f".{path.name}")
    draft.write_bytes(content)
    draft.replace(path)


def as_parquet(columns):
    pq.write_table(pa.table(columns), sink := pa.BufferOutputStream())
    return sink.getvalue().to_pybytes()


class Files:
    """A subclass has `put`, `remove`, `rename` and `encode`. Rows are (key, a unique value)."""

    extension = "csv"

    def __init__(self, random):
        self.random, self.files, self._serial = random, {}, count(1)
        # Never more than ten files vanish, and never all, so no deletion needs allowing.
        self._changing = [f"{day}/{name}.{self.extension}" for day in DAYS for name in "abc"]
        self.for_faults = {n: f"{DAYS[1]}/{n}.{self.extension}" for n in ("corrupt", "half")}
        for path in (*self.for_faults.values(), *self._changing[::2]):
            self.write(path)

    def content_for(self, path):
        """New content, which the file is from now on expected to have."""
        size = self.random.randint(1, 40)
        self.files[path] = [(self.random.randrange(60), next(self._serial)) for _ in range(size)]
        return self.encode(self.files[path])

    def write(self, path):
        self.put(path, self.content_for(path))

    def change(self):
        path, other = self.random.sample(self._changing, 2)
        action = self.random.choice(["rewrite", "delete", "move", "save again"])
        if path not in self.files or action == "rewrite":
            self.write(path)
        elif action == "delete":
            self.remove(path)
            del self.files[path]
        elif action == "move" and other not in self.files:
            self.rename(path, other)
            self.files[other] = self.files.pop(path)
        else:
            self.put(path, self.encode(self.files[path]))

    def encode(self, rows):
        return "".join(f"{k},{v}\n" for k, v in [("k", "v"), *rows]).encode()

    def rows(self):
        days = {str(day): day for day in DAYS}
        return [(k, v, path, days[path[:10]]) for path, own in self.files.items() for k, v in own]

    def table(self, url, **options):
        source = {"type": "files", "url": url, "on_delete": "remove"}
        columns = {"k": "INT64", "v": "INT64"}
        return {"source": source, "columns": columns, "every": FILES_EVERY, **options}


def _winners(rows, pick):
    return [pick(row for row in rows if row[0] == key) for key in {row[0] for row in rows}]


class LocalFiles(Files):
    """Parquet. Every other revision declares one more column, and keeps the other extreme."""

    extension = "parquet"

    def __init__(self, random, root):
        self.folder = root / "costs"
        for day in DAYS:
            (self.folder / str(day)).mkdir(parents=True)
        super().__init__(random)

    def put(self, path, content):
        (self.folder / path).write_bytes(content)

    def remove(self, path):
        (self.folder / path).unlink()

    def rename(self, path, other):
        (self.folder / path).rename(self.folder / other)

    def encode(self, rows):
        keys, values = zip(*rows, strict=True)
        return as_parquet({"k": keys, "v": values, "label": [f"#{v}" for v in values]})

    def tables(self, revision):
        keep = {"min" if revision % 2 else "max": "v"}
        table = self.table("costs/{date}/*.parquet", key="k", keep=keep, new_columns="ignore")
        table["columns"] |= {"label": "STRING"} if revision % 2 else {}
        return {"lake.costs": table}

    def winners(self, revision):
        return _winners(self.rows(), min if revision % 2 else max)

    def expected(self, revision):
        columns, rows = "k, v, _source, _source_date", self.rows()
        labelled = Rows(f"{columns}, label", [(*row, f"#{row[1]}") for row in rows])
        return {
            "lake.costs_raw": labelled if revision % 2 else Rows(columns, rows),
            "lake.costs": Rows(columns, self.winners(revision)),
        }


class BucketFiles(Files):
    """One table a day."""

    def __init__(self, random, bucket):
        self._url, self.put, self.remove = bucket.url, bucket.put, bucket.delete
        super().__init__(random)

    def rename(self, path, other):
        self.put(other, self.encode(self.files[path]))
        self.remove(path)

    def tables(self, revision):
        return {"lake.events_YYYYMMDD": self.table(f"{self._url}/{{date}}/*.csv")}

    def expected(self, revision):
        shards = {}
        for *row, day in self.rows():
            shard = shards.setdefault(f"lake.events_{day:%Y%m%d}", Rows("k, v, _source", []))
            shard.rows.append(tuple(row))
        return shards


class DriveFiles(Files):
    """Every seventh value is no number. Revisions switch between a dedupe table and a view."""

    def __init__(self, random, drive):
        self._url = drive.url
        self.put, self.remove, self.rename = drive.put, drive.trash, drive.move
        super().__init__(random)

    def encode(self, rows):
        return super().encode([(k, v if v % 7 else f"bad{v}") for k, v in rows])

    def tables(self, revision):
        options = {"key": "k", "keep": {"max": "v"}, "on_bad_row": "quarantine"}
        options["materialize"] = "view" if revision % 2 else "table"
        return {"lake.payments": self.table(f"{self._url}/**/*.csv", **options)}

    def expected(self, revision):
        good = [(k, v, path) for k, v, path, _ in self.rows() if v % 7]
        bad = [(path, f"bad{v}") for _, v, path, _ in self.rows() if not v % 7]
        return {
            "lake.payments_raw": Rows("k, v, _source", good),
            "lake.payments": Rows("k, v, _source", _winners(good, max)),
            "lake.payments_rejects": Rows("source, value", bad),
        }


class Bulk:
    """One file that nothing can compress, with which to fill a disk."""

    def __init__(self, random, root):
        self._random, self._file = random, root / "bulk" / "bulk.parquet"
        self._file.parent.mkdir()
        self.rewrite(megabytes=0.01)

    def rewrite(self, megabytes):
        self._blobs = [self._random.randbytes(1000) for _ in range(int(megabytes * 1000))]
        replace_file(self._file, as_parquet({"blob": self._blobs}))

    def tables(self, revision):
        return {"lake.bulk": {"source": {"type": "files", "url": "bulk"}, "every": FILES_EVERY}}

    def expected(self, revision):
        return {"lake.bulk": Rows("blob", [(blob,) for blob in self._blobs])}


class Records:
    """Each edit gives a record a name that none has had. A subclass has `put`, maybe `remove`."""

    remove = None

    def __init__(self, random):
        self._random, self._serial = random, count(1)
        self.names, self.former = {}, []
        for id_ in range(1, 31):
            self._write(id_)

    def _write(self, id_):
        serial = next(self._serial)
        self.names[id_] = f"name{serial}"
        self.former.append((id_, self.names[id_]))
        self.put(id_, self.names[id_], serial)

    def change(self):
        id_ = self._random.choice([max(self.names) + 1, *self._random.sample(range(1, 31), 2)])
        # Never more than ten records vanish, so no deletion needs allowing.
        if self.remove and id_ <= 10 and id_ in self.names:
            self.remove(id_)
            del self.names[id_]
        else:
            self._write(id_)

    def as_tables(self, view, history, columns, row, repeats=1):
        rows = [row(*record) for record in self.names.items()]
        former = [row(*record) for record in self.former]
        return {view: Rows(columns, rows), history: Versions(columns, rows, former, repeats)}


class RestRecords(Records):
    """From the first revision on, its addresses are masked."""

    def __init__(self, random, api):
        self._api, self._served = api, {}
        super().__init__(random)

    def put(self, id_, name, serial):
        now = datetime.now(UTC).isoformat(timespec="microseconds")
        self._served[id_] = {"id": id_, "name": name, "mail": f"{name}@x.test", "updated": now}
        self._api.records = list(self._served.values())

    def tables(self, revision):
        table = {"source": self._api.source(), "key": "id", "every": STREAMS_EVERY}
        masked = {"columns": {"mail": {"mask": "hash"}}, "mask_key": MASK_KEY}
        return {"app.users": table | (masked if revision else {})}

    def expected(self, revision):
        def row(id_, name):
            mail = f"{name}@x.test"
            hashed = hmac.new(MASK_KEY.encode(), mail.encode(), "sha256").hexdigest()
            return id_, name, hashed if revision else mail

        # A change of configuration keeps the stored rows, and reads the records again.
        repeats = 2 if revision else 1
        return self.as_tables("app.users", "app.users_raw", "id, name, mail", row, repeats)


class PythonRecords(Records):
    _CODE = """\
import json
from pathlib import Path


def orders(cursor):
    records = json.loads(Path(__file__).with_name("orders.json").read_text())
    yield from (record for record in records if record["serial"] >= (cursor or 0))
"""

    def __init__(self, random, root):
        (root / "feed.py").write_text(self._CODE)
        self._file, self._served = root / "orders.json", []
        super().__init__(random)

    def put(self, id_, name, serial):
        others = (record for record in self._served if record["id"] != id_)
        self._served = [*others, {"id": id_, "name": name, "serial": serial}]
        replace_file(self._file, json.dumps(self._served).encode())

    def tables(self, revision):
        cursor = {"field": "serial", "ordered": True}
        source = {"type": "python", "function": "feed:orders", "cursor": cursor}
        options = {"key": "id", "materialize": "table", "every": STREAMS_EVERY}
        return {"app.orders": {"source": source, **options}}

    def expected(self, revision):
        return self.as_tables("app.orders", "app.orders_raw", "id, name", lambda *row: row)


class Deals(Records):
    def __init__(self, random, hubspot):
        self._hubspot = hubspot
        super().__init__(random)

    def put(self, id_, name, serial):
        with self._hubspot._lock:
            self._hubspot["deals"].archived.pop(id_, None)
            self._hubspot.put(id_, name=name)

    def remove(self, id_):
        with self._hubspot._lock:
            self._hubspot.archive(id_)

    def tables(self, revision):
        return {"crm.deals": {"source": self._hubspot.source(), "every": STREAMS_EVERY}}

    def expected(self, revision):
        return self.as_tables("crm.deals", "crm.deals_raw", "id, name", _with_text_id)


def _with_text_id(id_, name):
    return str(id_), name


class Documents(Records):
    def __init__(self, random, firestore):
        self._firestore = firestore
        super().__init__(random)

    def put(self, id_, name, serial):
        self._firestore.document(f"shops/{id_}").set({"name": name})

    def remove(self, id_):
        self._firestore.document(f"shops/{id_}").delete()

    def tables(self, revision):
        source = {"type": "firestore", "project": self._firestore.project, "collection": "shops"}
        columns = {"name": "STRING"}
        return {"app.shops": {"source": source, "columns": columns, "every": STREAMS_EVERY}}

    def expected(self, revision):
        typed = Rows("document_id, name", [_with_text_id(*each) for each in self.names.items()])
        return {"app.shops": typed} | self.as_tables(
            "app.shops_raw_latest",
            "app.shops_raw_changelog",
            "document_id, data",
            lambda id_, name: (str(id_), f'{{"name":"{name}"}}'),
        )


class Rates:
    """New days appear, and the last three are revised."""

    def __init__(self, random, frankfurter):
        self._random, self._server = random, frankfurter
        for days in range(5):
            self._publish(START + timedelta(days))

    def _publish(self, day):
        rates = {code: round(self._random.uniform(1, 5), 4) for code in ("USD", "PLN")}
        self._server.rates = self._server.rates | {day: rates}

    def change(self):
        day = max(self._server.rates) + timedelta(self._random.randint(-2, 1))
        self._publish(min(day, DAYS[-1]))

    def per_dollar(self):
        return {
            (day, code): rate / rates["USD"]
            for day, rates in self._server.rates.items()
            for code, rate in (rates | {"EUR": 1}).items()
        }

    def tables(self, revision):
        source = {"type": "rates", "provider": "frankfurter", "url": self._server.address}
        return {"fx.rates": {"source": source, "every": STREAMS_EVERY}}

    def expected(self, revision):
        rows = [(*key, rate) for key, rate in self.per_dollar().items()]
        return {"fx.rates": Rows("date, currency_code, rates", rows)}


@dataclass
class Marts:
    """An incremental table, which each revision changes; a view of it; a join; and a union."""

    costs: LocalFiles
    rates: Rates
    deals: Deals
    orders: PythonRecords

    def tables(self, revision):
        queries = {
            "marts.daily": f"""
                SELECT _source_date AS day, SUM(v) + {revision} AS total FROM lake.costs_raw
                WHERE _source_date BETWEEN @start_date AND @end_date GROUP BY day""",
            "marts.overall": "CREATE OR REPLACE VIEW marts.overall AS "
            "SELECT SUM(total) AS total FROM marts.daily",
            "marts.zlotys": """
                SELECT c.k, c.v * r.rates AS cost FROM lake.costs AS c
                JOIN fx.rates AS r ON r.date = c._source_date AND r.currency_code = 'PLN'""",
            "marts.people": "SELECT name FROM crm.deals UNION ALL SELECT name FROM app.orders",
        }
        return {name: {"source": {"type": "sql", "query": sql}} for name, sql in queries.items()}

    def expected(self, revision):
        totals, rates = Counter(), self.rates.per_dollar()
        for _, value, _, day in self.costs.rows():
            totals[day] += value
        daily = [(day, total + revision) for day, total in totals.items()]
        zlotys = [
            (key, value * rates[day, "PLN"])
            for key, value, _, day in self.costs.winners(revision)
            if (day, "PLN") in rates
        ]
        names = [(name,) for model in (self.deals, self.orders) for name in model.names.values()]
        return {
            "marts.daily": Rows("day, total", daily),
            "marts.overall": Rows("total", [(sum(total for _, total in daily),)]),
            "marts.zlotys": Rows("k, cost", zlotys),
            "marts.people": Rows("name", names),
        }
