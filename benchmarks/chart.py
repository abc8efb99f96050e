"""Draws our speed against each workload's rival, from saved results."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import ceil, floor, log2
from pathlib import Path

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from benchmarks.lineup import BQP_AND_READ, DLT_TUNED, OURS, PEERS, RIVALS
from benchmarks.saved import Entry
from benchmarks.workloads import GROUPS, Workload

_GOAL = 2
# Middle tones on no background, which can be read on a white page and on a black one.
_INK = "#7d8590"
_BANDS = (
    (_GOAL, "#2a9d6f", f"{_GOAL}× or more"),
    (1, "#4c8fd6", "quicker"),
    (0, "#dd6b3d", "slower"),
)


@dataclass(frozen=True)
class Bar:
    label: str
    speed: float
    against_quickest: float | None  # if another way to use the peer beats the rival, and is right


def draw(entries: dict[str, Entry], file: Path) -> None:
    """Raises `ValueError` if there is nothing to draw."""
    rows, top = {}, 0.0
    for group in GROUPS.values():
        bars = [bar for each in group if each.name in entries for bar in _bars(each, entries)]
        rows |= {top + number: bar for number, bar in enumerate(bars)}
        top += len(bars) + 0.6 * bool(bars)
    if not rows:
        raise ValueError("no saved workload has a right result of ours beside a rival's")

    inked = ("text.color", "axes.labelcolor", "axes.edgecolor", "xtick.color", "ytick.color")
    style = dict.fromkeys(inked, _INK) | {"font.size": 10, "svg.hashsalt": "benchmarks"}
    with rc_context(style):
        figure = Figure(figsize=(9, 1.4 + 0.26 * top), layout="constrained")
        axes = figure.subplots()
        _draw_bars(axes, rows)
        _draw_scales(axes, rows)
        legend = [Patch(color=colour, label=label) for _, colour, label in _BANDS]
        if any(bar.against_quickest for bar in rows.values()):
            label = "against the peer's quickest right variant"
            legend.append(Line2D([], [], color=_INK, marker="D", ls="", ms=5, label=label))
        figure.legend(handles=legend, loc="outside upper center", ncols=4, frameon=False)
        figure.savefig(file, transparent=True, metadata={"Date": None, "Creator": None})


def _draw_bars(axes: Axes, rows: dict[float, Bar]) -> None:
    for y, bar in rows.items():
        colour = next(colour for least, colour, _ in _BANDS if bar.speed >= least)
        axes.barh(y, bar.speed - 1, left=1, height=0.7, color=colour)
        beside = {"xycoords": ("axes fraction", "data"), "ha": "left", "va": "center"}
        axes.annotate(f"{bar.speed:.2f}×", (1.01, y), color=colour, weight="bold", **beside)
        if bar.against_quickest:
            axes.plot(bar.against_quickest, y, "D", color=_INK, mec="white", mew=0.6, ms=5)


def _draw_scales(axes: Axes, rows: dict[float, Bar]) -> None:
    """Logarithmic, so that half the speed makes as long a bar as twice the speed."""
    speeds = [
        speed for bar in rows.values() for speed in (bar.speed, bar.against_quickest) if speed
    ]
    powers = range(floor(log2(min(*speeds, 0.5))), ceil(log2(max(*speeds, 4))) + 1)
    axes.set_xscale("log", base=2)
    axes.set_xticks([2**power for power in powers], [f"{2**power:.3g}×" for power in powers])
    axes.set_yticks(list(rows), [bar.label for bar in rows.values()])
    axes.set(xlim=(2 ** powers[0], 2 ** powers[-1]), ylim=(max(rows) + 0.7, -0.7))
    axes.set_xlabel("Speed against tuned dlt, unless another peer is named")
    axes.axvline(1, color=_INK, linewidth=1.2)
    axes.axvline(_GOAL, color=_INK, linewidth=1.2, linestyle="--")
    axes.grid(axis="y", color=_INK, alpha=0.15)
    axes.set_axisbelow(True)
    axes.tick_params(axis="y", length=0)
    axes.spines[["top", "right", "left"]].set_visible(False)


def _bars(workload: Workload, entries: dict[str, Entry]) -> Iterator[Bar]:
    entry = entries[workload.name]
    for size in workload.sizes:
        timed = [each for each in entry["results"] if each["size"] == size and each["median"]]
        seconds = {each["contender"]: each["median"]["wall_seconds"] for each in timed}
        right = {each["contender"] for each in timed if each["right"]}
        rival = next((each for each in RIVALS if each in workload.contenders), None)
        if rival is None or rival.name not in seconds:
            continue
        quicker = [seconds[peer.name] for peer in PEERS if peer.name in right]
        quickest = min((each for each in quicker if each < seconds[rival.name]), default=None)
        for ours in (each for each in OURS if each.name in right):
            remarks = {
                "and a full read": ours == BQP_AND_READ,
                f"{size}× the rows": size != 1,
                f"vs {rival.name}": rival != DLT_TUNED,
                f"at scale {entry['scale']:g}": entry["scale"] != 1,
            }
            label = ", ".join([workload.label, *(text for text, holds in remarks.items() if holds)])
            # The other variants are not charged for a read.
            other = quickest / seconds[ours.name] if quickest and ours != BQP_AND_READ else None
            yield Bar(f"{label}  {workload.name}", seconds[rival.name] / seconds[ours.name], other)
