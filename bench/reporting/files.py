"""Saves a report as JSON, Markdown or a chart, by the file's suffix."""

import importlib.util
import io
from pathlib import Path

from signrt.bench.reporting.report import FORMAT, Report
from signrt.bench.reporting.tables import report_notes, report_tables, to_markdown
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
    marks = {".json": f'{{\n "format": "{FORMAT}"', ".md": f"# {FORMAT}\n\n## "}
    with path.open("rb") as file:
        head = file.read(1024).decode("latin-1")
    return head.startswith(marks[path.suffix]) if path.suffix in marks else f"Made by {FORMAT}" in head


def save_report(report: Report, path: Path) -> None:
    """Write a report, whole or not at all, to a path that `check_report_path` has accepted."""
    if path.suffix == ".json":
        content = (report.to_json(indent=1) + "\n").encode()
    elif path.suffix == ".md":
        content = to_markdown(report_tables(report), report_notes(report)).encode()
    else:
        content = _chart(report, path.suffix[1:])
    write_output(path, content)


def _chart(report: Report, kind: str) -> bytes:
    from signrt.bench.reporting.charts import draw_report

    figure = draw_report(report)
    content = io.BytesIO()
    figure.savefig(content, format=kind, metadata={"Title": f"Made by {FORMAT}"})
    return content.getvalue()
