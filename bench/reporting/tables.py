"""Reports as tables, for the terminal and for Markdown."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from signrt.bench.reporting import summary
from signrt.bench.reporting.report import BUSY, FORMAT, FROM_FP32, TO_BEST_PEER, Report, Row


class TextTable(NamedTuple):
    """A table whose cells are ready to print. Each row has one cell for each name in `header`."""

    title: str
    header: list[str]
    rows: list[list[str]]


def format_number(value: float | None) -> str:
    """A figure as text: whole from 100 up, and to three significant digits below that. None gives ""."""
    if value is None:
        return ""
    return f"{value:,.0f}" if abs(value) >= 100 or value == round(value) else f"{value:.3g}"


def _format_ratio(ratio: float | None) -> str:
    return "" if ratio is None else f"{ratio:.2f}x" if ratio < 10 else f"{ratio:,.1f}x"


def _figure(row: Row | None) -> str:
    return "" if row is None or row.value is None else f"{format_number(row.value)} {row.unit}"


def _cells(row: Row) -> list[str]:
    spread = (
        f"{format_number(row.low)} to {format_number(row.high)}"
        if row.samples > 1 and row.low is not None
        else ""
    )
    details = [f"{name.replace('_', ' ')} {format_number(value)}" for name, value in row.details.items()]
    remarks = ", ".join(filter(None, [*details, row.note]))
    return [
        row.case,
        row.subject,
        _figure(row),
        _format_ratio(row.ratio),
        spread,
        str(row.samples or ""),
        remarks,
    ]


def _facts(report: Report) -> dict[str, str]:
    versions = ", ".join(f"{name} {version}" for name, version in report.versions.items())
    return {"date": report.created, **report.machine, **report.protocol, "versions": versions}


def _with_spread(row: Row) -> str:
    """The median, and half of the samples' range as a share of it."""
    assert row.value is not None
    spread = ((row.high or 0) - (row.low or 0)) / (2 * row.value) if row.value else 0
    return f"{format_number(row.value)} ±{spread:.0%}"


def _summary_table(report: Report) -> TextTable:
    figures = summary.standings(report)
    # The headings are narrow so that the table fits a terminal of 80 columns.
    columns = [
        ("Subject", [one.label for one in figures]),
        ("Files,\nFPS", [_with_spread(one.files) for one in figures]),
        ("To\nbase", [_format_ratio(one.files.ratio) for one in figures]),
        ("To\nbest\npeer", [_format_ratio(one.files.details.get(TO_BEST_PEER)) for one in figures]),
        ("Live,\nFPS", [_with_spread(one.live) for one in figures]),
        ("Lag,\nms", [format_number(one.lag.value) for one in figures]),
        ("Off\nFP32\nby", [_format_difference(one.files.details.get(FROM_FP32)) for one in figures]),
    ]
    filled = {name: cells for name, cells in columns if any(cells)}
    title = f"{report.protocol['model']}, on {report.machine['device']}"
    return TextTable(title, list(filled), [list(cells) for cells in zip(*filled.values(), strict=True)])


def _format_difference(difference: float | None) -> str:
    return "" if difference is None else "<0.001" if difference < 1e-3 else f"{difference:.3f}"


def report_notes(report: Report) -> list[str]:
    """What to say below the tables: any warning of a busy machine, the summary in words, and the other notes."""
    warnings = [note for note in report.notes if note.startswith(BUSY)]
    others = [note for note in report.notes if note not in warnings]
    key = [summary.KEY] if summary.standings(report) else []
    return [*warnings, *summary.headlines(report), *key, *others]


def report_tables(report: Report) -> list[TextTable]:
    """The report's summary if it has one, its set-up, and then a table for each other suite."""
    tables = [_summary_table(report)] if summary.standings(report) else []
    tables.append(TextTable("Set-up", ["Item", "Value"], [list(fact) for fact in _facts(report).items()]))
    for suite in dict.fromkeys(row.suite for row in report.rows if row.suite != summary.SUITE):
        rows = [_cells(row) for row in report.rows if row.suite == suite]
        tables.append(
            TextTable(suite, ["Case", "Subject", "Median", "Ratio", "Range", "Samples", "Notes"], rows)
        )
    return tables


def to_markdown(tables: Sequence[TextTable], notes: Sequence[str]) -> str:
    """A Markdown page of the tables, with the notes as a list below. Any markup in their text is escaped."""

    def escape(text: str) -> str:
        return re.sub(r"[\\`*\[\]<>|&_~$]", r"\\\g<0>", " ".join(text.split()))

    def line(cells: Sequence[str]) -> str:
        return "| " + " | ".join(map(escape, cells)) + " |"

    lines = [f"# {FORMAT}"]
    for title, header, rows in tables:
        lines += ["", f"## {escape(title)}", "", line(header), "|" + "---|" * len(header), *map(line, rows)]
    return "\n".join([*lines, "", *(f"- {escape(note)}" for note in notes)]).rstrip() + "\n"
