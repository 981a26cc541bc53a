"""Draws each machine's best figures beside the others'."""

import io
import textwrap
from typing import TYPE_CHECKING

from signrt.bench.reporting.colours import colour_of
from signrt.bench.reporting.comparison import RATES, Case, Comparison, Entry
from signrt.bench.reporting.comparison_text import format_times
from signrt.bench.reporting.report import FORMAT
from signrt.bench.reporting.tables import format_number
from signrt.runtime.errors import InputError
from signrt.runtime.text.spreadsheet import plain_line

if TYPE_CHECKING:
    from matplotlib.axes import Axes

CHART_MARK = f"Compared by {FORMAT}"
MAX_PANELS = 6


def comparison_chart(comparison: Comparison, kind: str) -> bytes:
    """A panel of bars for each case of the first suite that the most machines share.

    Args:
        comparison: What to draw. Its warnings stand below the panels.
        kind: "svg" or "png".

    Raises:
        InputError: The reports hold nothing to draw.
    """
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    cases = _leading_cases(comparison)
    heights = [0.6 + 0.45 * len(comparison.best[case]) for case in cases]
    warnings = [line for text in comparison.warnings for line in _wrapped(f"Warning: {text}", 130, 4)]
    content = io.BytesIO()
    with rc_context({"text.parse_math": False}):  # A dollar sign in a name must not start a formula.
        figure = Figure(figsize=(10, 0.6 + sum(heights) + 0.18 * len(warnings)), layout="constrained")
        figure.suptitle("\n".join(_wrapped(_title(comparison), 90, 1)), fontsize=13, fontweight="bold")
        panels = figure.subplots(len(cases), squeeze=False, height_ratios=heights)[:, 0]
        for axes, case in zip(panels, cases, strict=True):
            _draw_panel(axes, case, comparison.best[case])
        if warnings:
            figure.supxlabel("\n".join(warnings), x=0.01, ha="left", fontsize=9, color="#a03000")
        figure.savefig(content, format=kind, dpi=150, metadata={"Title": CHART_MARK})
    return content.getvalue()


def _leading_cases(comparison: Comparison) -> list[Case]:
    if not comparison.best:
        raise InputError("These files hold no measurement of signrt to draw.")
    leader = max(comparison.best, key=lambda case: len(comparison.best[case]))
    return [case for case in comparison.best if case.suite == leader.suite][:MAX_PANELS]


def _title(comparison: Comparison) -> str:
    models = {(machine.model, machine.size) for machine in comparison.machines}
    model, size = models.pop()
    return "Each machine's best" + (f": {model} at {size} px" if size and not models else "")


def _draw_panel(axes: "Axes", case: Case, entries: list[Entry]) -> None:
    for place, entry in enumerate(entries):
        row = entry.row
        value = row.value or 0
        low = min(row.low or value, value)
        high = max(row.high or value, value)
        axes.barh(place, value, height=0.65, color=colour_of(row.subject))
        if high > low:
            axes.errorbar(value, place, xerr=[[value - low], [high - value]], color="#222222", capsize=3)
        ratio = f" ({format_times(entry.against_first)})" if place and entry.against_first else ""
        label = f"{format_number(value)}{ratio}, {plain_line(row.subject)[:30]}"
        axes.annotate(label, (high, place), (6, 0), textcoords="offset points", va="center", fontsize=9)
    names = ["\n".join(_wrapped(entry.machine.name, 34, 2)) for entry in entries]
    axes.set_yticks(range(len(entries)), names, fontsize=9)
    better = "more" if case.unit in RATES else "less"
    title = f"{plain_line(case.name)[:60]} ({case.unit}; {better} is better)"
    axes.set_title(title, loc="left", fontsize=11)
    axes.invert_yaxis()
    axes.margins(x=0.45)
    axes.spines[["top", "right"]].set_visible(False)


def _wrapped(text: str, width: int, lines: int) -> list[str]:
    return textwrap.wrap(plain_line(text), width, max_lines=lines, placeholder="...")
