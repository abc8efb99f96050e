"""examples/production, with a process for each machine. They share no folder."""

import os
import shutil
import signal
import sys
from pathlib import Path
from urllib.parse import urlsplit

import requests

from bq_platform_tests.rig.processes import free_port, serving, wait_for

EXAMPLE = Path(__file__).parents[2] / "examples" / "production"
SCRIPTS = Path(sys.executable).parent
WORKER = [sys.executable, "-m", "bq_platform.orchestration.worker"]


class Cluster:
    def __init__(self, folder, stack):
        self.folder = folder
        self.project = shutil.copytree(EXAMPLE, folder / "release")  # what each machine gets
        self._stack = stack
        self._processes = {}

    def machine(self, name):
        """The options that start a process on a new machine."""
        project = shutil.copytree(self.project, self.folder / name / "project")
        (temporary := self.folder / name / "tmp").mkdir()
        own = {"BQP_DIR": project, "DAGSTER_HOME": project / "instance"}
        own |= {"TMPDIR": temporary, "LOGS_DIR": temporary / "logs"}
        return {"cwd": project, "env": os.environ | {k: str(v) for k, v in own.items()}}

    def log(self, name):
        return (self.folder / f"{name}.log").read_text()

    def start_daemon(self):
        self._start("daemon", [SCRIPTS / "dagster-daemon", "run", "-w", "instance/workspace.yaml"])

    def start_webserver(self):
        self._web_port = port = free_port()
        command = [SCRIPTS / "dagster-webserver", "-w", "instance/workspace.yaml"]
        self._start("webserver", [*command, "--host", "127.0.0.1", "--port", str(port)], port)

    def start_worker(self, name, slots):
        options = ["--hostname", f"worker@{name}", "--concurrency", str(slots)]
        self._start(name, [*WORKER, *options, "--loglevel", "INFO"])

    def wait_for_worker(self, name):
        def is_ready():
            assert self._processes[name].poll() is None, self.log(name)
            return f"worker@{name} ready" in self.log(name)

        wait_for(is_ready, 120, f"the worker {name}")

    def kill(self, name):
        """As when its machine loses power."""
        process = self._processes[name]
        os.killpg(process.pid, signal.SIGKILL)
        assert process.wait() == -signal.SIGKILL

    def graphql(self, query, **variables):
        """The answer's only field."""
        with requests.Session() as session:
            session.trust_env = False
            url = f"http://127.0.0.1:{self._web_port}/graphql"
            reply = session.post(url, json={"query": query, "variables": variables}, timeout=120)
        assert "errors" not in reply.json(), reply.text
        (field,) = reply.json()["data"].values()
        return field

    def _start(self, name, command, port=None):
        port = port or urlsplit(os.environ["REDIS_URL"]).port  # for those with none of their own
        server = serving(command, port, self.folder / f"{name}.log", **self.machine(name))
        self._processes[name] = self._stack.enter_context(server)
