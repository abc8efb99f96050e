"""Results as Markdown and as JSON."""

import os
import platform
from collections.abc import Sequence
from dataclasses import asdict
from importlib.metadata import distributions
from typing import Any

from benchmarks import jobs
from benchmarks.lineup import DLT_BUILTIN, DLT_TUNED, FLOOR
from benchmarks.measure import Usage, median_of
from benchmarks.runner import Result, Totals
from benchmarks.workloads import Workload

_PACKAGES = ("bq_platform", "dlt", "duckdb", "pyarrow")


def setting() -> dict[str, str]:
    installed = {package.name: package.version for package in distributions()}
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return {
        "system": f"{platform.system()} {platform.machine()}",
        "cores": str(cores),
        "python": platform.python_version(),
        **{name: installed[name] for name in _PACKAGES if name in installed},
    }


def markdown(workload: Workload, scale: float, results: Sequence[Result]) -> str:
    growth = len(workload.sizes) > 1
    rows = []
    for result in results:
        usage = _median(result)
        rows.append(
            {
                "Contender": result.contender.name,
                **({"Data": f"{result.size}×"} if growth else {}),
                "Wall s": f"{usage.wall_seconds:.2f}" if usage else "",
                "CPU s": f"{usage.cpu_seconds:.2f}" if usage else "",
                "Peak MB": f"{usage.peak_mb:,.0f}" if usage else "",
                **(_growth(result, results) if growth else _speed(result, results)),
                "Result": _verdict(result),
            }
        )
    return _section(workload.name, workload.title(scale), rows)


def jobs_markdown(counts: Sequence[jobs.Count]) -> str:
    rows = [
        {
            "Sync": count.step,
            "Jobs": str(count.jobs),
            "Limit": str(count.limit),
            "Result": "right"
            if count.acceptable
            else "**too many**"
            if count.right
            else "**wrong**",
        }
        for count in counts
    ]
    return _section(jobs.NAME, jobs.TITLE, rows)


def _section(workload: str, title: str, rows: Sequence[dict[str, str]]) -> str:
    alignment = ["---" if name in ("Contender", "Sync", "Result") else "--:" for name in rows[0]]
    lines = [list(rows[0]), alignment, *(list(row.values()) for row in rows)]
    table = "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
    return f"### {workload}: {title}\n\n{table}\n"


def record(workload: Workload, result: Result) -> dict[str, Any]:
    usage = _median(result)
    return {
        "workload": workload.name,
        **asdict(result),
        "contender": result.contender.name,
        "median": asdict(usage) if usage else None,
        "right": result.right,
    }


def _speed(result: Result, results: Sequence[Result]) -> dict[str, str]:
    wall = {each.contender: usage.wall_seconds for each in results if (usage := _median(each))}
    own = wall.get(result.contender)
    cells = {
        f"Speed vs {peer.name}": _ratio(wall[peer], own)
        for peer in (DLT_TUNED, DLT_BUILTIN)
        if peer in wall
    }
    if FLOOR in wall:
        cells["Time vs floor"] = _ratio(own, wall[FLOOR])
    return cells


def _growth(result: Result, results: Sequence[Result]) -> dict[str, str]:
    smallest = next(each for each in results if each.contender == result.contender)
    own, base = _median(result), _median(smallest)
    return {
        "Time vs 1×": _ratio(own.wall_seconds, base.wall_seconds) if own and base else "",
        "Memory vs 1×": _ratio(own.peak_mb, base.peak_mb) if own and base else "",
    }


def _median(result: Result) -> Usage | None:
    return None if result.error else median_of(result.runs)


def _ratio(above: float | None, below: float | None) -> str:
    return f"{above / below:.2f}×" if above and below else ""


def _verdict(result: Result) -> str:
    if not (result.loaded and result.expected):
        return "**failed**"
    if result.right:
        return "right"
    if _spelled(result.loaded) == _spelled(result.expected):
        return "**wrong**: other ids, dates or names"
    return f"**wrong**: {_spelled(result.loaded)}, not {_spelled(result.expected)}"


def _spelled(totals: Totals) -> str:
    return f"{totals.rows:,} rows costing {totals.cost_cents / 100:,.2f}"
