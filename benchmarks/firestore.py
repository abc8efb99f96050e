"""Firestore on Google's emulator: an import against a bare client scan, and the listener's delay.

Run it with `python -m benchmarks.firestore`.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from datetime import UTC, datetime
from pathlib import Path
from statistics import median
from threading import Thread

from benchmarks.measure import measure, median_of
from bq_platform_tests.rig import firestore, isolation
from bq_platform_tests.rig.processes import wait_for
from bq_platform_tests.rig.sandbox import BQP, Sandbox

_PROJECT = "benchmark"
_BARE_SCAN = f"""
from google.cloud import firestore
for document in firestore.Client("{_PROJECT}").collection("shops").stream():
    document.to_dict()
"""
_SECONDS_BETWEEN_WRITES = 0.13


def shop(number: int) -> dict[str, object]:
    return {
        "name": f"Shop {number}",
        "plan": ("free", "pro", "plus")[number % 3],
        "installedAt": datetime.fromtimestamp(1.7e9 + number, UTC),
        "accessToken": f"{number:032x}",
        "orders": number,
        "revenue": number * 1.25,
        "active": bool(number % 2),
        "address": {"city": "Kraków", "country": "PL", "street": f"Długa {number}"},
        "tags": ["retail", "eu"],
    }


def project_in(folder: Path, collection: str) -> Sandbox:
    project = Sandbox(folder)
    source = {"type": "firestore", "project": _PROJECT, "collection": collection}
    project.configure(tables={"ds.t": {"source": source | {"max_reads": 10**9}}})
    return project


def compare_import(folder: Path, documents: int, runs: int) -> None:
    shops = {f"shop{number:07}": shop(number) for number in range(documents)}
    firestore.write_all(firestore.connect(_PROJECT), "shops", shops)
    scan = [(sys.executable, "-c", _BARE_SCAN)]
    measure(scan, folder)  # the emulator is slow until Java has compiled it
    scans, imports = [], []
    for run in range(runs):
        project = project_in(folder / f"import{run}", "shops")
        scans.append(measure(scan, folder))
        imports.append(measure([(*BQP, "sync")], project.root))
        assert project.rows("COUNT(*)") == [(documents,)]
    bare, ours = median_of(scans), median_of(imports)
    for title, usage in (("Bare client scan", bare), ("bqp sync", ours)):
        print(f"{title}: {usage.wall_seconds:.1f} s, {usage.peak_mb:.0f} MB at the peak")
    print(f"Ratio for {documents:,} documents: {ours.wall_seconds / bare.wall_seconds:.2f}")


def time_listener(folder: Path, writes: int) -> None:
    """From just before each write, until the listener reports the commit that has it."""
    client, project = firestore.connect(_PROJECT), project_in(folder / "listen", "live")
    sent: list[float] = []
    landed: list[float] = []

    def note_commits(lines) -> None:
        for line in lines:
            if " in" in line:
                landed.extend([time.monotonic()] * int(line.split()[1]))

    command = [*BQP, "listen", "ds.t"]
    with subprocess.Popen(command, cwd=project.root, stdout=subprocess.PIPE, text=True) as listener:
        Thread(target=note_commits, args=(listener.stdout,), daemon=True).start()
        try:
            client.document("live/first").set(shop(0))
            wait_for(lambda: landed, 60, "the listener")
            for number in range(writes):
                sent.append(time.monotonic())
                client.document(f"live/shop{number}").set(shop(number))
                time.sleep(_SECONDS_BETWEEN_WRITES)
            wait_for(lambda: len(landed) > writes, 60, "the last write")
        finally:
            listener.terminate()
    delays = [end - start for start, end in zip(sent, landed[1:], strict=True)]
    print(f"Listener, {writes} writes: median {median(delays):.2f} s, worst {max(delays):.2f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--documents", type=int, default=100_000)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--writes", type=int, default=100)
    arguments = parser.parse_args()
    isolation.enforce()
    if (jar := firestore.find_emulator()) is None:
        sys.exit(f"This benchmark {firestore.MISSING}.")
    with tempfile.TemporaryDirectory() as name, firestore.emulator(jar, Path(name)) as host:
        os.environ["FIRESTORE_EMULATOR_HOST"] = host
        time_listener(Path(name), arguments.writes)
        compare_import(Path(name), arguments.documents, arguments.runs)


if __name__ == "__main__":
    main()
