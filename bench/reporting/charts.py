"""Draws a report: its summary if it has one, and otherwise a panel for each case."""

from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from signrt.bench.reporting.colours import BASELINE_COLOUR, PRECISION_COLOURS, colour_of, precision_of
from signrt.bench.reporting.report import BASELINE, BUSY, Report, Row
from signrt.bench.reporting.summary import Standing, standings
from signrt.bench.reporting.tables import format_number

PEER_STYLE: dict[str, Any] = {"hatch": "////", "edgecolor": "white", "linewidth": 0}


def draw_report(report: Report) -> Figure:
    """The chart, with a colour for each precision and a whisker from each figure's least sample to its most."""
    figures = standings(report)
    figure = _draw_summary(figures) if figures else _draw_cases(report)
    busy = " (the machine was busy)" if any(note.startswith(BUSY) for note in report.notes) else ""
    title = f"{report.protocol['model']}\n{report.machine['device']}{busy}"
    figure.suptitle(title, x=0.01, ha="left", fontsize=12, parse_math=False)
    return figure


def _draw_summary(figures: Sequence[Standing]) -> Figure:
    figure = Figure(figsize=(11, 2 + 0.36 * len(figures)), dpi=150, layout="constrained")
    panels = {
        "Files, frames a second": [one.files for one in figures],
        "Live, frames a second": [one.live for one in figures],
        "Lag, ms (less is better)": [one.lag for one in figures],
    }
    labels = [one.label for one in figures]
    for index, (title, rows) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(1, len(panels), index)
        _draw_bars(axes, title, rows, labels if index == 1 else [""] * len(labels))
    key = f"Medians of {figures[0].files.samples} rounds; whiskers span the least to the most."
    if any(one.files.ratio for one in figures):
        key += " In brackets: times better than the baseline."
    handles = _legend([one.files for one in figures])
    figure.legend(handles=handles, loc="outside lower center", ncols=len(handles), frameon=False, title=key)
    return figure


def _draw_cases(report: Report) -> Figure:
    measured = [row for row in report.rows if row.value is not None and row.samples]
    cases: dict[str, list[Row]] = {}
    for row in measured:
        cases.setdefault(f"{row.suite}: {row.case} ({row.unit})", []).append(row)
    lines = max(-(-len(cases) // 2), 1)
    most_bars = max(map(len, cases.values()), default=1)
    figure = Figure(figsize=(14, 0.8 + (0.9 + 0.24 * most_bars) * lines), layout="constrained")
    for index, (title, rows) in enumerate(cases.items(), 1):
        _draw_bars(figure.add_subplot(lines, 2, index), title, rows, [row.subject for row in rows])
    return figure


def _draw_bars(axes: Axes, title: str, rows: Sequence[Row], labels: Sequence[str]) -> None:
    for place, row in enumerate(rows):
        value = row.value or 0
        axes.barh(place, value, 0.72, color=colour_of(row.subject), **(PEER_STYLE if row.is_peer else {}))
        high = row.high or value
        if row.samples > 1:
            spread = [[value - (row.low or value)], [high - value]]
            axes.errorbar(value, place, xerr=spread, color="#222222", linewidth=1, capsize=2.5)
        text = format_number(value) + (f" ({row.ratio:.1f}x)" if row.ratio else "")
        axes.annotate(text, (high, place), (5, 0), textcoords="offset points", va="center", fontsize=9)
    axes.set_yticks(range(len(rows)), labels, parse_math=False)
    axes.tick_params(axis="y", length=0)
    axes.set_title(title, loc="left", fontsize=11, fontweight="bold", parse_math=False)
    axes.invert_yaxis()
    axes.margins(x=0.5, y=0.03)
    axes.spines[["top", "right"]].set_visible(False)


def _legend(rows: Sequence[Row]) -> list[Patch]:
    shown = {precision_of(row.subject) for row in rows}
    handles = [
        Patch(color=colour, label=precision.upper())
        for precision, colour in PRECISION_COLOURS.items()
        if precision in shown
    ]
    if any(row.subject == BASELINE for row in rows):
        handles.append(Patch(color=BASELINE_COLOUR, label="baseline: the original's structure"))
    if any(row.is_peer for row in rows):
        handles.append(Patch(facecolor="#444444", label="peer: the plain model, exported", **PEER_STYLE))
    return handles
