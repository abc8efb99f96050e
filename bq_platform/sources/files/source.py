"""Files in any store, as a source."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import date, datetime, tzinfo
from pathlib import Path
from typing import TYPE_CHECKING

from bq_platform import formats
from bq_platform.config.project import Project
from bq_platform.config.sources import FilesConfig
from bq_platform.config.table import TableOptions
from bq_platform.errors import BadDataError, ReadError
from bq_platform.ledger import Entry
from bq_platform.schema.names import fold, spellings
from bq_platform.sources.base import Plan, Reading, Request, Source
from bq_platform.sources.files.compare import MANY_FILES, Comparison, mass_deletion
from bq_platform.sources.files.pattern import DATE_PART, Pattern, parse_day, split_url
from bq_platform.sources.files.store import Listed, MissingFolderError, Store, checksum

if TYPE_CHECKING:
    from bq_platform.schema.batch import Batch

_LAST_SECOND = 253_402_128_000  # late in the year 9999


class FilesSource(Source):
    def __init__(self, options: FilesConfig, table: TableOptions, project: Project) -> None:
        self._options = options
        self._table = table
        self._wanted = spellings(table)
        self._store, pattern = _open_store(options, project)
        self._pattern = Pattern(pattern, options.exclude)
        self._listed: dict[str, Listed] = {}
        self._unreadable: dict[str, ReadError] = {}

    def reading_options(self) -> object:
        # Without {date}, the zone decides each file's day.
        zone = None if DATE_PART in self._options.parts else self._table.timezone
        return self._options.reading_options(), sorted(self._options.parts), zone

    def plan(self, entries: Sequence[Entry], request: Request) -> Plan:
        try:
            files = self._list()
        except MissingFolderError:
            if not (request.allow_deletes and entries):
                raise
            files = []
        if self._table.write == "replace":
            return self._plan_snapshot(files, entries, request)
        plan = self._compare(files, entries, self._options, request)
        window = request.window
        plan.changes = [c for c in plan.changes if any(day in window for day in c.days)]
        plan.held = [entry for entry in plan.held if entry.day in window]
        return plan

    def _plan_snapshot(
        self, files: list[Entry], entries: Sequence[Entry], request: Request
    ) -> Plan:
        if self._options.latest:
            files = files[-1:]
        stored = sum(entry.state != "held" for entry in entries)
        fewer = stored - len(files)
        problem = None
        if not files:
            problem = "no file matches the source's `url`, so the table stays as it was."
        elif fewer > MANY_FILES and fewer * 2 > stored and not self._options.latest:
            problem = None if request.allow_deletes else mass_deletion(fewer, stored)
        if problem:
            return Plan(problems=[problem])
        options = self._options.model_copy(update={"on_delete": "remove"})
        request = replace(request, allow_deletes=True)
        plan = self._compare(files, entries, options, request)
        notes = [change for change in plan.changes if change.action == "note"]
        if plan.held or len(notes) == len(plan.changes):
            return Plan(notes, plan.held)
        return self._compare(files, entries, options, replace(request, reload=True))

    def _compare(
        self, files: list[Entry], entries: Sequence[Entry], options: FilesConfig, request: Request
    ) -> Plan:
        checksum_of = (lambda _: "") if request.glance else self._checksum
        return Comparison(files, entries, options, request, checksum_of).plan()

    def _list(self) -> list[Entry]:
        """The matching files, oldest first."""
        files = []
        self._listed, self._unreadable = {}, {}
        zone = self._table.zone
        for file in self._store.list(self._pattern):
            parts = self._pattern.match(file.path)
            if parts is None:
                continue
            day = None
            if DATE_PART in parts:
                with suppress(BadDataError):  # reading it will say so
                    day = parse_day(parts[DATE_PART] or "")
                    parts[DATE_PART] = day.isoformat()
            self._listed[file.path] = file
            files.append(
                Entry(
                    "loaded",
                    identity=file.path,
                    source=file.path,
                    day=day or _day_of(file.modified, zone),
                    modified=file.modified,
                    stamp=file.stamp,
                    size=file.size,
                    parts=parts,
                )
            )
        return sorted(files, key=lambda entry: (entry.day, entry.modified, entry.source))

    def _checksum(self, unit: Entry) -> str:
        try:
            with self._store.open(self._listed[unit.identity]) as stream:
                return checksum(stream)
        except ReadError as error:
            # Were it to load after all, unrecognised, a moved file's rows would be doubled.
            self._unreadable[unit.identity] = error
            return ""

    @contextmanager
    def read(self, unit: Entry) -> Iterator[Reading]:
        if unit.identity in self._unreadable:
            raise self._unreadable[unit.identity]
        with self._store.open(self._listed[unit.identity]) as stream:

            def batches() -> Iterator["Batch"]:
                constants = self._constants(unit)
                for batch in formats.read(stream, unit.source, self._options, self._wanted):
                    yield batch.with_constants(constants) if constants else batch

            yield Reading(checksum(stream), batches())

    def _constants(self, unit: Entry) -> dict[str, str | None]:
        constants = dict(unit.parts)
        if DATE_PART in constants:
            parse_day(constants[DATE_PART] or "")
            # The day is in `_source_date` already, and is a column only if one asks for it.
            if all(DATE_PART not in map(fold, names) for names in self._wanted.values()):
                del constants[DATE_PART]
        return constants

    def count(self, entry: Entry) -> int | None:
        if entry.state != "loaded" or entry.identity not in self._listed:
            return None
        with self.read(entry) as reading:
            if reading.checksum != entry.checksum:
                return None
            return sum(batch.records for batch in reading.batches)


def _day_of(modified: int, zone: tzinfo) -> date:
    return datetime.fromtimestamp(min(max(modified, 0) // 10**6, _LAST_SECOND), zone).date()


def _open_store(options: FilesConfig, project: Project) -> tuple[Store, str]:
    """The store at the URL's fixed part, and the pattern below it."""
    url = options.url.removeprefix("file://")
    if "://" in url:
        from bq_platform.sources.files.remote import FsspecStore

        # In a chained URL such as zip://*.csv::s3://bucket/a.zip, the pattern is in the first link.
        first, chain, outer = url.partition("::")
        base, pattern = split_url(first)
        return FsspecStore(base + chain + outer), pattern
    from bq_platform.sources.files.local import LocalStore

    base, pattern = split_url(url)
    folder = project.root / Path(base).expanduser()
    if (folder / pattern).is_dir():
        return LocalStore(folder / pattern), "**/*"
    return LocalStore(folder), pattern
