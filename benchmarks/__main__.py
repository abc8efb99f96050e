"""Times bq_platform, dlt and bare DuckDB as whole processes, and checks that they agree.

Exits with 1 if our result is wrong, we start too many BigQuery jobs, or a contender crashes. A
peer's wrong result is only reported.
"""

import argparse
import getpass
import json
import sys
import tempfile
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path

from benchmarks import jobs, report
from benchmarks.lineup import BQP, CONTENDERS, PEERS, Contender
from benchmarks.measure import CommandError, compile_bytecode
from benchmarks.runner import run_workload
from benchmarks.workloads import WORKLOADS, Workload

Plan = list[tuple[Workload, list[Contender]]]
_TITLES = {name: each.title(1) for name, each in WORKLOADS.items()} | {jobs.NAME: jobs.TITLE}


def main() -> int:
    parser = _parser()
    options = parser.parse_args()
    plan, counts_jobs = _plan(parser, options)
    cache = options.data.resolve()
    cache.mkdir(parents=True, exist_ok=True)
    compile_bytecode()

    setting = report.setting()
    described = ", ".join(f"{name} {value}" for name, value in setting.items())
    print(f"Median of {options.runs}; {described}.\n", flush=True)
    document = {"setting": setting, "scale": options.scale, "results": []}
    acceptable = True
    for workload, contenders in plan:
        results = run_workload(workload, contenders, options.runs, options.scale, cache)
        print(report.markdown(workload, options.scale, results), flush=True)
        acceptable &= all(result.acceptable for result in results)
        document["results"] += [report.record(workload, result) for result in results]
        _save(document, options.json)
    if counts_jobs:
        try:
            counts = jobs.count_jobs(options.scale, cache)
        except CommandError as error:
            sys.exit(f"{jobs.NAME} failed: {error}")
        print(report.jobs_markdown(counts), flush=True)
        acceptable &= all(count.acceptable for count in counts)
        document["results"] += [{"workload": jobs.NAME, **asdict(count)} for count in counts]
        _save(document, options.json)
    return 0 if acceptable else 1


def _save(document: object, file: Path | None) -> None:
    """After each workload, so that an interrupted run keeps what it has."""
    if file:
        file.write_text(json.dumps(document, indent=2) + "\n")


def _parser() -> argparse.ArgumentParser:
    listing = "\n".join(f"  {name:3}  {title}" for name, title in _TITLES.items())
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description=__doc__,
        epilog=f"workloads:\n{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("workloads", nargs="*", type=str.upper, metavar="WORKLOAD", help="default: all")
    add("--runs", type=int, default=3, metavar="N", help="report the median of N (default: 3)")
    add("--scale", type=float, default=1.0, metavar="F", help="multiply the amount of data by F")
    add("--only", metavar="NAME,…", help=f"some of: {', '.join(CONTENDERS)}")
    add(
        "--data",
        type=Path,
        default=Path(tempfile.gettempdir(), f"bqp-benchmarks-{getpass.getuser()}"),
        metavar="DIR",
        help="where data is cached and warehouses are written (default: %(default)s)",
    )
    add("--json", type=Path, metavar="FILE", help="also write every run's figures here")
    return parser


def _plan(parser: argparse.ArgumentParser, options: argparse.Namespace) -> tuple[Plan, bool]:
    """Refuses wrong options now, not minutes into a run. Also says whether to count jobs."""
    names = options.workloads or list(_TITLES)
    only = options.only.split(",") if options.only else list(CONTENDERS)
    for kind, given, known in (("workload", names, _TITLES), ("contender", only, CONTENDERS)):
        if unknown := [name for name in given if name not in known]:
            parser.error(f"no {kind} is called {unknown[0]!r}. Choose from {', '.join(known)}.")
    if options.runs < 1 or not options.scale > 0:
        parser.error("--runs and --scale must be above 0.")
    if options.json and not options.json.parent.is_dir():
        parser.error(f"the folder {options.json.parent} does not exist. Create it for --json.")
    plan = [
        (WORKLOADS[name], contenders)
        for name in names
        if name in WORKLOADS
        and (contenders := [each for each in WORKLOADS[name].contenders if each.name in only])
    ]
    counts_jobs = jobs.NAME in names and BQP.name in only
    if counts_jobs and not jobs.can_run():
        advice = f"{jobs.NAME} needs the test suite's BigQuery emulator. Run `make test` once."
        if options.workloads:
            parser.error(advice)
        print(f"Skipped: {advice}", file=sys.stderr)
        counts_jobs = False
    if not (plan or counts_jobs):
        parser.error("none of those contenders takes part in those workloads.")
    if any(each in PEERS for _, contenders in plan for each in contenders) and not find_spec("dlt"):
        parser.error("dlt is not installed. Run `make bench`, or pass `--only bqp,floor`.")
    return plan, counts_jobs


if __name__ == "__main__":
    sys.exit(main())
