"""Saves a report as JSON, Markdown or a chart, by the file's suffix."""

import importlib.util
import io
from pathlib import Path

from signrt.bench.reporting.report import BASELINE, FORMAT, Report
from signrt.bench.reporting.tables import format_number, report_tables, to_markdown
from signrt.runtime.errors import InputError, OptionError
from signrt.runtime.files.storage import check_output, write_output

CHART_SUFFIXES = (".svg", ".png")


def check_report_path(path: Path) -> None:
    """Raise an InputError if a report cannot be saved at `path`, or would replace a file that is no report."""
    if path.suffix not in (".json", ".md", *CHART_SUFFIXES):
        raise OptionError(f"{path} must end in .json, .md, .svg or .png.")
    if path.suffix in CHART_SUFFIXES and importlib.util.find_spec("matplotlib") is None:
        raise InputError("Charts need matplotlib. Install signrt's `bench` extra.")
    check_output(path, _is_report)


def _is_report(path: Path) -> bool:
    marks = {".json": f'{{\n "format": "{FORMAT}"', ".md": f"# {FORMAT}\n\n## Set-up"}
    with path.open("rb") as file:
        head = file.read(1024).decode("latin-1")
    return head.startswith(marks[path.suffix]) if path.suffix in marks else f"Made by {FORMAT}" in head


def save_report(report: Report, path: Path) -> None:
    """Write a report, whole or not at all, to a path that `check_report_path` has accepted."""
    if path.suffix == ".json":
        content = (report.to_json(indent=1) + "\n").encode()
    elif path.suffix == ".md":
        content = to_markdown(report_tables(report), report.notes).encode()
    else:
        content = _chart(report, path.suffix[1:])
    write_output(path, content)


def _chart(report: Report, kind: str) -> bytes:
    """A panel of bars for each case that was measured."""
    from matplotlib.figure import Figure

    measured = [row for row in report.rows if row.value is not None and row.samples]
    cases = list(dict.fromkeys((row.suite, row.case, row.unit) for row in measured))
    lines = max(-(-len(cases) // 2), 1)
    figure = Figure(figsize=(13, 0.6 + 1.8 * lines), layout="constrained")
    figure.suptitle(f"{report.protocol['model']} on {report.machine['device']}", parse_math=False)
    for index, (suite, case, unit) in enumerate(cases, 1):
        rows = [row for row in measured if (row.suite, row.case) == (suite, case)]
        axes = figure.add_subplot(lines, 2, index)
        colours = ["#8a8f98" if row.subject == BASELINE else "#2b6cb0" for row in rows]
        bars = axes.barh([row.subject for row in rows], [row.value or 0 for row in rows], color=colours)
        labels = [format_number(row.value) + (f"  ({row.ratio:.1f}x)" if row.ratio else "") for row in rows]
        axes.bar_label(bars, labels, padding=4)
        axes.set_title(f"{suite}: {case} ({unit})", loc="left", fontsize=11, parse_math=False)
        axes.invert_yaxis()
        axes.margins(x=0.25)
        axes.spines[["top", "right"]].set_visible(False)
    content = io.BytesIO()
    figure.savefig(content, format=kind, metadata={"Title": f"Made by {FORMAT}"})
    return content.getvalue()
