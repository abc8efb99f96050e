"""Made-up secrets, and a search for them in everything that a project shows or stores."""

import base64
import gc
import logging
import re
import sqlite3
import sys
import tempfile
import zlib
from collections import defaultdict
from contextlib import closing, suppress
from datetime import date
from hashlib import sha256
from urllib.parse import unquote_to_bytes

import dagster as dg
import duckdb
import pytest

from bq_platform import build_definitions
from bq_platform.cli.main import main
from bq_platform.warehouse.duckdb.transaction import Transaction


class Markers:
    def __init__(self):
        self._parts = {}

    def __call__(self, name, between="/+"):
        """Each half counts on its own. What is between them changes when it is encoded."""
        digest = sha256(name.encode()).hexdigest()
        halves = f"Zq{digest[:8]}7", f"Xv{digest[8:16]}3"
        self.watch(name, *halves)
        return between.join(halves)

    def watch(self, name, *parts):
        """For a secret that must have a certain form, such as a date."""
        self._parts |= dict.fromkeys((part.lower().encode() for part in parts), name)
        return parts[0]

    def found_in(self, data):
        """By name, each marker that is there, with the text around it."""
        data = data.encode(errors="replace") if isinstance(data, str) else data
        found = {}
        for form in _decodings(data):
            form = form.lower()
            for part, name in self._parts.items():
                if (at := form.find(part)) >= 0:
                    found.setdefault(name, form[max(at - 150, 0) : at + 50])
        return found


def _decodings(data):
    data = re.sub(rb"\0{8,}", b"\0", data)  # most of a database's file
    yield data
    yield (unquoted := unquote_to_bytes(unquote_to_bytes(data)))
    standard = unquoted.translate(bytes.maketrans(b"-_", b"+/"))
    runs = set(re.findall(rb"[A-Za-z0-9+/]{14,}", standard))
    for offset in range(4):  # a run may begin with other text
        whole = (run[offset:] + b"AAA"[: (offset - len(run)) % 4] for run in runs)
        yield unquote_to_bytes(base64.b64decode(b"".join(whole)))


def run_bqp(*arguments):
    """The command in this process, where pauses can be patched out. Returns its exit status."""
    threshold = gc.get_threshold()
    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit) as stopped:
        patch.setattr(sys, "argv", ["bqp", *map(str, arguments)])
        patch.setenv("OPENBLAS_NUM_THREADS", "1")
        try:
            main()
        finally:
            gc.set_threshold(*threshold)
    return stopped.value.code


class Witness(logging.Handler):
    """Drives a project, and keeps all that it says."""

    def __init__(self, project, folder, capfd, monkeypatch):
        super().__init__(logging.DEBUG)
        self.project, self._capfd = project, capfd
        self.markers = Markers()
        self.seen = defaultdict(list)  # by place
        self.inputs = {project.data, project.root / "platform.yaml"}  # where secrets belong
        self.temporary, self._home = folder / "tmp", folder / "dagster"
        self.temporary.mkdir()
        monkeypatch.setenv("TMPDIR", str(self.temporary))
        monkeypatch.setattr(tempfile, "tempdir", None)
        commit = Transaction.run

        def commit_and_read_the_log(transaction):  # which DuckDB deletes as it closes the file
            stored = commit(transaction)
            self.seen["WAL"] += [file.read_bytes() for file in project.root.glob("*.wal")]
            return stored

        monkeypatch.setattr(Transaction, "run", commit_and_read_the_log)

    def emit(self, record):
        self.seen["logs"].append(f"{self.format(record)} {vars(record)}")

    def give(self, name, text):
        """A file in the project's folder that may hold secrets."""
        self.inputs.add(file := self.project.root / name)
        file.parent.mkdir(exist_ok=True)
        file.write_text(text, encoding="utf-8")

    def bqp(self, *arguments):
        """The exit status, standard output and standard error."""
        status = run_bqp("-C", self.project.root, *arguments)
        output = self._capfd.readouterr()
        self.seen["output"] += output
        return status, *output

    def dagster(self, *own_assets, target=None):
        """A tick of each sensor, then one run of every asset and check. Returns the run."""
        self._home.mkdir(exist_ok=True)
        definitions = build_definitions(self.project.root, target=target)
        with dg.DagsterInstance.local_temp(str(self._home)) as instance:
            with dg.build_sensor_context(
                instance, definitions=definitions, resources=definitions.resources
            ) as context:
                for sensor in definitions.sensors:
                    self.seen["ticks"].append(repr(_tick(sensor, context)))
            return dg.materialize(
                [*definitions.assets, *definitions.asset_checks, *own_assets],
                resources={"io_manager": definitions.resources["warehouse"]}
                | definitions.resources,
                partition_key=str(date.today()) if definitions.assets else None,
                tags={"bqp/whole_source": "true"},
                instance=instance,
                raise_on_error=False,
            )

    def leaks(self):
        """By place and marker's name, the text around it."""
        self.seen["output"] += self._capfd.readouterr()
        places = defaultdict(list, {place: list(texts) for place, texts in self.seen.items()})
        for place, folder in (
            ("project", self.project.root),
            ("TMPDIR", self.temporary),
            ("Dagster's home", self._home),
        ):
            for file in folder.rglob("*"):
                if file.is_file() and self.inputs.isdisjoint([file, *file.parents]):
                    own = "DuckDB's bytes" if file.suffix == ".duckdb" else place
                    places[own] += [str(file), file.read_bytes()]
                    if file.suffix == ".duckdb":
                        places["tables"] += _duckdb_rows(file)
                    elif file.suffix == ".db":
                        places["Dagster's events"] += _sqlite_values(file)
        return {
            (place, name): around
            for place, texts in places.items()
            for name, around in self.markers.found_in(b"\n".join(set(map(_bytes, texts)))).items()
        }


def _bytes(text):
    return text if isinstance(text, bytes) else str(text).encode(errors="replace")


def _tick(sensor, context):
    """Its requests, events and cursor; or its error, as the daemon would store it."""
    from dagster._utils.error import serializable_error_info_from_exc_info

    try:
        return sensor.evaluate_tick(context)
    except dg.Failure:
        return serializable_error_info_from_exc_info(sys.exc_info())


def _duckdb_rows(file):
    with duckdb.connect(file, read_only=True) as connection:
        yield connection.sql("SELECT * FROM duckdb_columns() WHERE NOT internal").fetchall()
        tables = connection.sql("SELECT schema_name, table_name FROM duckdb_tables()").fetchall()
        for dataset, table in tables:
            everything = f'SELECT COLUMNS(*)::VARCHAR FROM "{dataset}"."{table}"'
            yield connection.sql(everything).fetchall()


def _sqlite_values(file):
    with closing(sqlite3.connect(file)) as connection:
        for (table,) in connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'"):
            for row in connection.execute(f'SELECT * FROM "{table}"'):
                for value in row:
                    with suppress(TypeError, zlib.error):  # a snapshot of the definitions
                        value = zlib.decompress(value)
                    yield value
