"""The command line. Wrong options are refused at once, not minutes into a run."""

import argparse
import getpass
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

from benchmarks import emulated, saved
from benchmarks.lineup import BQP, CONTENDERS, PEERS
from benchmarks.studies import STUDIES
from benchmarks.workloads import GROUPS, WORKLOADS

_TITLES = {name: f"{each.label}: {each.title(1)}" for name, each in WORKLOADS.items()}
_TITLES |= {name: each.title for name, each in STUDIES.items()}
_GROUPS = {group: [each.name for each in workloads] for group, workloads in GROUPS.items()}
for _study in STUDIES.values():
    _GROUPS.setdefault(_study.group, []).append(_study.name)


def parse(description: str) -> argparse.Namespace:
    """Adds `plan`, the contenders to run by workload, and `studies`."""
    parser = _parser(description)
    options = parser.parse_args()
    _check(parser, options)
    only_draws = options.chart and not options.chosen
    names = [] if only_draws else _names(parser, options.chosen or ["core"])
    only = options.only.split(",") if options.only else list(CONTENDERS)
    if unknown := [name for name in only if name not in CONTENDERS]:
        parser.error(f"no contender is called {unknown[0]!r}. Choose from {', '.join(CONTENDERS)}.")
    options.plan = [
        (WORKLOADS[name], contenders)
        for name in names
        if name in WORKLOADS
        and (contenders := [each for each in WORKLOADS[name].contenders if each.name in only])
    ]
    options.studies = [STUDIES[name] for name in names if name in STUDIES and BQP.name in only]
    if not (options.plan or options.studies or only_draws):
        parser.error("none of those contenders takes part in those workloads.")
    if not options.generate:
        _check_installed(parser, options)
    return options


def _names(parser: argparse.ArgumentParser, chosen: list[str]) -> list[str]:
    known = {name.lower(): [name] for name in _TITLES} | _GROUPS | {"all": list(_TITLES)}
    if unknown := [word for word in chosen if word.lower() not in known]:
        parser.error(f"no workload or group is called {unknown[0]!r}. --help lists them.")
    return list(dict.fromkeys(name for word in chosen for name in known[word.lower()]))


def _check(parser: argparse.ArgumentParser, options: argparse.Namespace) -> None:
    if options.runs < 1 or not options.scale > 0:
        parser.error("--runs and --scale must be above 0.")
    if options.chart and not options.json:
        parser.error("--chart draws saved results. Name their file with --json.")
    for file in (options.json, options.chart):
        if file and not file.parent.is_dir():
            parser.error(f"the folder {file.parent} does not exist. Create it for {file.name}.")
    if options.json:
        try:
            saved.load(options.json)
        except (ValueError, KeyError, TypeError):
            parser.error(f"{options.json} holds something other than results. Name another file.")


def _check_installed(parser: argparse.ArgumentParser, options: argparse.Namespace) -> None:
    has_peers = any(each in PEERS for _, contenders in options.plan for each in contenders)
    if has_peers and not find_spec("dlt"):
        parser.error("dlt is not installed. Run `make bench`, or pass `--only bqp,floor`.")
    for study in list(options.studies):
        if study.needs_emulator and not emulated.is_installed():
            advice = f"{study.name} needs the BigQuery emulator. Run `make emulator` once."
            if study.name in map(str.upper, options.chosen):
                parser.error(advice)
            print(f"Skipped: {advice}", file=sys.stderr)
            options.studies.remove(study)


def _parser(description: str) -> argparse.ArgumentParser:
    listing = [
        "\n".join([f"{group}:", *(f"  {name:3}  {_TITLES[name]}" for name in names)])
        for group, names in _GROUPS.items()
    ]
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description=description,
        epilog="\n\n".join(listing),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("chosen", nargs="*", metavar="WORKLOAD", help="or a group, or all (default: core)")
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
    add(
        "--generate",
        action="store_true",
        help="only write the data, and in DIR/projects our project for each local first load",
    )
    add(
        "--keep",
        action="store_true",
        help="leave in DIR/kept each contender's folder, as it was before the timed load",
    )
    add("--json", type=Path, metavar="FILE", help="add every run's figures to this file")
    add(
        "--chart",
        type=Path,
        metavar="SVG",
        help="draw all that the --json file holds; with no workload named, run nothing",
    )
    return parser
