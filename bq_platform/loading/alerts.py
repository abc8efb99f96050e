"""Alerts: a digest of what was loaded, and word of each new failure.

The ledger tells whether a hold is new. An error may be the warehouse's own, so errors are
remembered in a small local file, as are holds of which word could not be sent.
"""

import getpass
import logging
import os
import re
import tempfile
import time
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import date
from hashlib import sha256
from pathlib import Path
from threading import Thread
from typing import TYPE_CHECKING, Literal, Self

import msgspec

from bq_platform.config.alerts import Event
from bq_platform.config.project import Project
from bq_platform.config.secrets import unlogged
from bq_platform.credentials import PRIVATE_FOLDER
from bq_platform.errors import ConfigError, PlatformError, counted
from bq_platform.loading.report import Step, TableReport, gist
from bq_platform.sources.base import Window

if TYPE_CHECKING:
    from apprise import NotifyBase

SENDING_SECONDS = 10  # for all messages to all destinations
MAX_SEPARATE_FAILURES = 5  # more than these at once share a message
MAX_BODY = 8_000
MAX_LINE = 1_000

_log = logging.getLogger(__name__)
_Kind = Literal["error", "problem", "hold", "quarantine"]
_DONE = {
    "read": "read",
    "add": "loaded",
    "replace": "replaced",
    "move": "moved",
    "remove": "removed",
}
# Chat services find mentions and links even in plain text. These show it as it is.
_VERBATIM_SERVICES = ("NotifyEmail", "NotifyJSON", "NotifyXML", "NotifyForm")
_INSIDE_MARKUP = re.compile(r"(?<=@)|(?<=<)(?=[!#@/\w])|(?<=\])(?=\()")


@dataclass
class Watch:
    """A look at one table, or a load of it."""

    report: TableReport
    window: Window = Window()
    # A look that leaves work to a later run cannot show that the last run's error has cleared.
    is_look: bool = False
    in_digest: bool = True
    error: str = ""


class _Failure(msgspec.Struct):
    kind: _Kind
    first: date
    last: date
    by_look: bool
    told: set[str] = set()  # destinations
    text: str = ""  # only of a quarantine, which no later sync finds again


@dataclass
class _Message:
    event: Event
    title: str
    lines: list[str]
    failures: Sequence[_Failure] = ()


@dataclass
class _Delivery:
    number: int  # in the `alerts` list
    destination: str
    messages: list[_Message]
    sent: list[_Message] = field(default_factory=list)


class Alerts:
    """Gathers what is watched, and sends it on leaving the context. Sending never raises."""

    def __init__(
        self,
        project: Project,
        target: str,
        muted: bool = False,
        warn: Callable[[str], object] = _log.warning,
    ) -> None:
        self._project = project
        self._target = target
        self._warn = warn
        self._watches: list[Watch] = []
        self._configs = () if muted else project.declared_alerts

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        try:
            if self._configs:
                self._send()
        except Exception as crash:  # its text may quote a URL
            self._warn(f"Alerts were not sent: {type(crash).__name__}. Please report this.")

    @contextmanager
    def watch(self, report: TableReport) -> Iterator[Watch]:
        watch = Watch(report)
        self._watches.append(watch)
        try:
            yield watch
        except PlatformError as error:
            watch.error = str(error)
            raise
        except BaseException as error:  # nobody has kept masked values out of its text
            watch.error = f"it was stopped by {type(error).__name__}. See the log of the run."
            raise

    def _send(self) -> None:
        folder = _memory_folder(self._project.root)
        memories = [_Memory(folder, self._target, watch) for watch in self._watches]
        deliveries, wanting_failures = [], set()
        for number, config in enumerate(self._configs):
            destination = _key(config.url.get_secret_value())
            messages = []
            if "failed" in config.when:
                wanting_failures.add(destination)
                messages += _failure_messages(memories, destination)
            if "loaded" in config.when:
                messages += _digest_messages([w for w in self._watches if w.in_digest])
            if messages:
                deliveries.append(_Delivery(number, destination, messages))
        # Saved before as well, so that a process killed while sending still owes its messages.
        self._save(memories, wanting_failures)
        self._deliver(deliveries)
        self._save(memories, wanting_failures)

    def _save(self, memories: "Sequence[_Memory]", destinations: set[str]) -> None:
        try:
            for memory in memories:
                memory.save(destinations)
        except OSError as error:
            self._warn(
                f"Alerts cannot be remembered ({error.strerror}), so errors may be sent again. "
                f"Make {self._project.root / PRIVATE_FOLDER} writable."
            )

    def _deliver(self, deliveries: Sequence[_Delivery]) -> None:
        origin = f"{self._project.root.name}, {self._target}"
        senders = []
        for delivery in deliveries:
            try:
                service = self._project.alert_service(delivery.number)
            except ConfigError as error:
                self._warn(f"An alert was not sent. {error}")
                continue
            # As daemons, they can be left behind if a server hangs.
            sender = Thread(target=_notify, args=(service, delivery, origin), daemon=True)
            sender.start()
            senders.append((sender, delivery))
        deadline = time.monotonic() + SENDING_SECONDS
        for sender, delivery in senders:
            sender.join(max(deadline - time.monotonic(), 0))
            sent = list(delivery.sent)
            for message in sent:
                for failure in message.failures:
                    failure.told.add(delivery.destination)
            if len(sent) < len(delivery.messages):
                why = f"no answer in {SENDING_SECONDS} s" if sender.is_alive() else "sending failed"
                advice = f"{why}. To see why, run `apprise -vv -b test URL`."
                place = self._project.about_alert(delivery.number, advice)
                self._warn(f"An alert was not sent. {place}")


class _Memory:
    """One table's failures, and who has been told of each."""

    def __init__(self, folder: Path, target: str, watch: Watch) -> None:
        self.table = watch.report.table
        self._watch = watch
        self._file = folder / f"{_key(target, self.table)}.json"
        try:
            known = msgspec.json.decode(self._file.read_bytes(), type=dict[str, _Failure])
        except (OSError, msgspec.DecodeError):
            known = {}
        self._saved = msgspec.json.encode(known)
        self._known = known
        self._failures = {key: f for key, f in known.items() if not self._is_disproved(f)}
        self._texts = {key: f.text for key, f in self._failures.items() if f.text}
        self._note_all()

    def untold(self, destination: str) -> list[tuple[str, _Failure]]:
        found = ((text, self._failures[key]) for key, text in self._texts.items())
        return [(text, failure) for text, failure in found if destination not in failure.told]

    def save(self, destinations: set[str]) -> None:
        kept = {
            key: failure
            for key, failure in self._failures.items()
            if failure.kind in ("error", "problem") or destinations - failure.told
        }
        content, former = msgspec.json.encode(kept), self._saved
        self._saved = content
        if content == former:
            return
        folder = self._file.parent
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        for file, data in ((folder / ".gitignore", b"*\n"), (self._file, content)):
            with tempfile.NamedTemporaryFile(dir=folder, delete=False) as draft:
                draft.write(data)
            os.replace(draft.name, file)

    def _is_disproved(self, failure: _Failure) -> bool:
        """Whether this watch would have met the failure again, if it still stood."""
        watch = self._watch
        if failure.kind == "quarantine" or (watch.error and failure.kind != "error"):
            return False
        overlaps = max(failure.first, watch.window.first) <= min(failure.last, watch.window.last)
        return overlaps and (failure.by_look or not watch.is_look)

    def _note_all(self) -> None:
        watch, report = self._watch, self._watch.report

        def note(key: str, text: str, failure: _Failure) -> None:
            self._failures[key], self._texts[key] = failure, text

        def fresh(kind: _Kind) -> _Failure:
            return _Failure(kind, watch.window.first, watch.window.last, watch.is_look)

        new = set(report.newly_held)
        for hold in (*report.newly_held, *report.held):
            key = _key("hold", hold.source, gist(hold.reason))
            if failure := fresh("hold") if hold in new else self._known.get(key):
                note(key, str(hold), failure)
        for step in report.steps:
            if step.rejected:
                # The value stays off the disk, since its column may be masked by tomorrow.
                failure = msgspec.structs.replace(fresh("quarantine"), text=report.rejects(step))
                note(_key(failure.text), f"{failure.text} First: {step.first_reject}", failure)
        for text in (*report.problems, *filter(None, [watch.error])):
            key = _key(gist(text))
            kind: _Kind = "error" if text == watch.error else "problem"
            note(key, text, self._known.get(key) or fresh(kind))


def _memory_folder(root: Path) -> Path:
    private = root / PRIVATE_FOLDER
    if os.access(private if private.exists() else root, os.W_OK) and not private.is_file():
        return private / "alerts"
    user = ""
    with suppress(KeyError, OSError):  # a container's user may have no name
        user = getpass.getuser()
    return Path(tempfile.gettempdir(), f"bqp-alerts-{_key(user, str(root))}")


def _failure_messages(memories: Sequence[_Memory], destination: str) -> list[_Message]:
    news = [(m.table, text, failure) for m in memories for text, failure in m.untold(destination)]
    if len(news) <= MAX_SEPARATE_FAILURES:
        what = {"hold": "a file is held", "quarantine": "rows were quarantined"}
        return [
            _Message("failed", f"{table}: {what.get(f.kind, 'failed')}", [f"{table}: {text}"], [f])
            for table, text, f in news
        ]
    news.sort(key=lambda each: each[2].kind != "error")  # the end may be cut off
    lines = [f"{table}: {text}" for table, text, _ in news]
    return [_Message("failed", counted(len(news), "new failure"), lines, [f for *_, f in news])]


def _digest_messages(watches: Sequence[Watch]) -> list[_Message]:
    steps = [step for watch in watches for step in watch.report.steps]
    if not steps:
        return []
    # Totals, then what is missing, then the files: the end may be cut off.
    totals, faults, files = [], [], []
    for watch in watches:
        report = watch.report
        if report.steps:
            held = f", {counted(len(report.held), 'file')} held" if report.held else ""
            totals.append(f"{report.table}: {_totals(report.steps)}{held}")
        texts = [*filter(None, [watch.error]), *report.problems, *report.held]
        faults += [f"{report.table}: {text}" for text in texts]
        files += [f"{report.table}: {_described(step)}" for step in report.steps]
    lines = [*totals, "", *(["Not loaded:", *faults, ""] if faults else []), "Files:", *files]
    return [_Message("loaded", _totals(steps), lines)]


def _totals(steps: Sequence[Step]) -> str:
    files = sum(step.action not in ("remove", "read") for step in steps)
    rows = sum(step.rows or 0 for step in steps)
    if all(step.action == "read" for step in steps):
        return f"{counted(rows, 'row')} loaded{_losses(steps)}"
    return f"{counted(files, 'file')} loaded, {counted(rows, 'row')}{_losses(steps)}"


def _described(step: Step) -> str:
    done = f"{step.source} {_DONE[step.action]}"
    if step.action == "remove":
        return f"{done}, {counted(step.rows_removed, 'row')}"
    return f"{done}, {counted(step.rows or 0, 'row')}{_losses([step])}"


def _losses(steps: Sequence[Step]) -> str:
    counts = {
        "removed": sum(step.rows_removed for step in steps),
        "quarantined": sum(step.rejected for step in steps),
    }
    return "".join(f", {counted(rows, 'row')} {fate}" for fate, rows in counts.items() if rows)


def _notify(service: "NotifyBase", delivery: _Delivery, origin: str) -> None:
    from apprise import Apprise, NotifyFormat, NotifyType

    is_verbatim = type(service).__name__ in _VERBATIM_SERVICES
    # The margin is for the title, which some services put in the body.
    limit = min(MAX_BODY, int(service.body_maxlen * 0.8))
    with unlogged(), suppress(Exception):  # the caller sees what was not sent
        client = Apprise(service, asset=service.asset)
        for message in delivery.messages:
            if client.notify(
                _body(message.lines, limit, is_verbatim),
                _plain(f"[{origin}] {message.title}", is_verbatim),
                NotifyType.FAILURE if message.event == "failed" else NotifyType.SUCCESS,
                body_format=NotifyFormat.TEXT,
            ):
                delivery.sent.append(message)


def _body(lines: Sequence[str], limit: int, is_verbatim: bool) -> str:
    room = limit - len("\n… and 1,000,000 more lines")
    kept: list[str] = []
    for line in (_plain(line, is_verbatim) for line in lines):
        if kept and len(line) > room:
            break
        kept.append(_clipped(line, room))
        room -= len(line) + 1
    if more := len(lines) - len(kept):
        kept.append(f"… and {counted(more, 'more line')}")
    return "\n".join(kept)


def _plain(text: str, is_verbatim: bool) -> str:
    """One line that no service takes for more than text."""
    text = "".join(
        char if char.isprintable() or unicodedata.category(char) == "Zs" else ascii(char)[1:-1]
        for char in _clipped(" ".join(text.splitlines()), MAX_LINE)
    )
    return text if is_verbatim else _INSIDE_MARKUP.sub("\N{ZERO WIDTH SPACE}", text)


def _clipped(text: str, limit: int) -> str:
    """Loses the middle, since a message starts with the place and ends with the remedy."""
    half = max((limit - 1) // 2, 1)
    return text if len(text) <= limit else f"{text[:half]}…{text[-half:]}"


def _key(*parts: str) -> str:
    return sha256(ascii(parts).encode()).hexdigest()[:16]
