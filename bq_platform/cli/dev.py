"""`bqp dev`."""

import os
import signal
import socket
import sys
from pathlib import Path

from bq_platform.config.project import Project
from bq_platform.errors import ConfigError
from bq_platform.orchestration.home import prepare_home

HOST = "127.0.0.1"  # the UI has no login


def run_dev(folder: Path, target: str | None, port: int) -> None:
    project = Project.load(folder)
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((HOST, port))
        except OSError as error:
            raise ConfigError(
                f"port {port}: {error.strerror}. Choose another with --port."
            ) from None
    scripts = Path(sys.executable).parent
    environment = os.environ | {
        "BQP_DIR": str(project.root),
        "BQP_TARGET": project.target_name(target),
        "DAGSTER_HOME": str(prepare_home(project.root)),
        "DAGSTER_DISABLE_TELEMETRY": "1",
        "PATH": f"{scripts}{os.pathsep}{os.environ.get('PATH', '')}",
        # `dagster dev` points to `dg`, a separate package that brings in Dagster's cloud client.
        "PYTHONWARNINGS": os.environ.get("PYTHONWARNINGS", "ignore:Function `dev_command`"),
    }
    own = project.root / "definitions.py"
    code = ["-f", str(own)] if own.is_file() else ["-m", "bq_platform.definitions"]
    print(f"Starting Dagster at http://{HOST}:{port} (Ctrl-C stops it)", flush=True)
    os.chdir(project.root)
    arguments = ["-m", "dagster", "dev", *code, "--host", HOST, "--port", str(port)]
    # A script's `bqp dev &` inherits an ignored SIGINT, and Dagster would then ignore SIGTERM too.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    os.execve(sys.executable, [sys.executable, *arguments], environment)
