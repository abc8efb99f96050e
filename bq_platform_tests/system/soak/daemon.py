"""`bqp dev` and all that it starts, as one process group, which only this module signals."""

import os
import re
import signal
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

from bq_platform_tests.rig.dagster import serving_dev
from bq_platform_tests.rig.processes import wait_for

PATIENCE_SECONDS = 420  # for any one thing to happen, on a busy machine
FILE_SIZE_LIMIT = 8_000_000
_GONE = (psutil.NoSuchProcess, ProcessLookupError, FileNotFoundError)


class Daemon:
    def __init__(self, root):
        self._root, self._logs, self._running = root, [], ExitStack()
        self.temporary = root / "spool"
        self.temporary.mkdir()

    def start(self):
        self._logs.append(self._root / f"dev-{len(self._logs)}.log")
        environment = os.environ | {"TMPDIR": str(self.temporary)}
        self._leader, self.graphql = self._running.enter_context(
            serving_dev(self._root, self._logs[-1], PATIENCE_SECONDS, env=environment)
        )

    def close(self):
        self._running.close()

    def kill_everything(self):
        """At one instant, so that no process lives to report another's death."""
        with suppress(*_GONE):
            os.killpg(self._leader.pid, signal.SIGSTOP)
            # Python's resource tracker is spared, to free the others' semaphores.
            for process in set(self.processes()) - set(self.processes("resource_tracker")):
                with suppress(*_GONE):
                    process.kill()
            os.killpg(self._leader.pid, signal.SIGCONT)
        self._leader.wait()
        wait_for(lambda: not self.processes(), PATIENCE_SECONDS, "the processes to end")
        self.close()

    def wait_until_ended(self):
        return self._leader.wait(PATIENCE_SECONDS)

    def processes(self, with_text=""):
        found = []
        for pid in psutil.pids():
            with suppress(*_GONE):
                if os.getpgid(pid) == self._leader.pid:
                    command = " ".join((process := psutil.Process(pid)).cmdline())
                    found += [process] * bool(command and with_text in command)
        return found

    def run_processes(self):
        return self.processes("multiprocessing.spawn")

    def run_of(self, process):
        started = re.findall(rf"([0-9a-f-]{{36}}) - {process.pid} - RUN_START", self.log())
        return started[-1] if started else None

    def status(self, run):
        query = "query($id: ID!) {runOrError(runId: $id) {... on Run {status}}}"
        return self.graphql(query, id=run)["runOrError"]["status"]

    def log(self):
        return "".join(log.read_text(errors="replace") for log in self._logs)

    def wait_for(self, condition, what):
        def met():
            assert self._leader.poll() is None, f"`bqp dev` ended by itself: see {self._logs[-1]}"
            return condition()

        return wait_for(met, PATIENCE_SECONDS, f"{what}: see {self._logs[-1]}")

    def watch_log(self):
        """Returns a function that waits until some text has been logged since now."""
        seen = len(self.log())
        return lambda text: self.wait_for(lambda: text in self.log()[seen:], repr(text))

    @contextmanager
    def with_full_disk(self):
        """No file of its processes can grow beyond a size. The real disk keeps its room."""
        self._limit_files(FILE_SIZE_LIMIT)
        try:
            yield
        finally:
            self._limit_files(psutil.Process().rlimit(psutil.RLIMIT_FSIZE)[0])

    def _limit_files(self, size):
        done = set()
        while fresh := set(self.processes()) - done:  # children are born meanwhile
            for process in fresh:
                with suppress(*_GONE):
                    hard = process.rlimit(psutil.RLIMIT_FSIZE)[1]
                    process.rlimit(psutil.RLIMIT_FSIZE, (size, hard))
            done |= fresh

    def leftovers(self):
        """Files in TMPDIR, or nameless ones there that a long-lived process keeps open."""
        # Each start of Dagster writes a workspace file of its own.
        files = (f for f in self.temporary.rglob("*") if f.is_file() and f.name != "workspace.yaml")
        lasting = set(self.processes()) - set(self.run_processes())
        kept_open = (path for process in lasting for path, _ in open_files(process))
        nameless = (p for p in kept_open if p.startswith(str(self.temporary)) and "(deleted)" in p)
        return [*map(str, files), *nameless]


def open_files(process):
    """Each path, and whether it is open for writing. psutil leaves out nameless files."""
    found = []
    with suppress(*_GONE):
        for link in Path(f"/proc/{process.pid}/fd").iterdir():
            with suppress(*_GONE):
                found.append((os.readlink(link), bool(link.lstat().st_mode & 0o200)))
    return found
