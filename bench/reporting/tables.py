"""Reports as tables, for the terminal and for Markdown."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from signrt.bench.reporting.report import FORMAT, Report, Row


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


def report_tables(report: Report) -> list[TextTable]:
    """A table of the report's set-up, and then one for each suite."""
    tables = [TextTable("Set-up", ["Item", "Value"], [list(fact) for fact in _facts(report).items()])]
    for suite in dict.fromkeys(row.suite for row in report.rows):
        rows = [_cells(row) for row in report.rows if row.suite == suite]
        tables.append(
            TextTable(suite, ["Case", "Subject", "Median", "Ratio", "Range", "Samples", "Notes"], rows)
        )
    return tables


def comparison_tables(first: Report, second: Report) -> list[TextTable]:
    """Two reports side by side, as A and B: their set-ups, and then each suite.

    "B / A" divides the figures as they are, so above 1 it means a higher speed but a longer time.
    """
    first_facts = _facts(first)
    second_facts = _facts(second)
    rows = [
        [name, first_facts.get(name, ""), second_facts.get(name, "")] for name in first_facts | second_facts
    ]
    tables = [TextTable("Set-up", ["Item", "A", "B"], rows)]
    first_rows = {(row.suite, row.case, row.subject): row for row in first.rows}
    second_rows = {(row.suite, row.case, row.subject): row for row in second.rows}
    by_suite: dict[str, list[list[str]]] = {}
    for key in first_rows | second_rows:
        suite, case, subject = key
        cells = _compared_cells(first_rows.get(key), second_rows.get(key))
        by_suite.setdefault(suite, []).append([case, subject, *cells])
    header = ["Case", "Subject", "A", "B", "B / A", "A's ratio", "B's ratio"]
    return tables + [TextTable(suite, header, rows) for suite, rows in by_suite.items()]


def _compared_cells(first: Row | None, second: Row | None) -> list[str]:
    change = second.value / first.value if first and second and first.value and second.value else None
    ratios = [_format_ratio(row.ratio if row else None) for row in (first, second)]
    return [_figure(first), _figure(second), _format_ratio(change), *ratios]


def to_markdown(tables: Sequence[TextTable], notes: Sequence[str]) -> str:
    """A Markdown page of the tables, with the notes as a list below. Any markup in their text is escaped."""

    def escape(text: str) -> str:
        return re.sub(r"[\\`*\[\]<>|&]", r"\\\g<0>", " ".join(text.split()))

    def line(cells: Sequence[str]) -> str:
        return "| " + " | ".join(map(escape, cells)) + " |"

    lines = [f"# {FORMAT}"]
    for title, header, rows in tables:
        lines += ["", f"## {escape(title)}", "", line(header), "|" + "---|" * len(header), *map(line, rows)]
    return "\n".join([*lines, "", *(f"- {escape(note)}" for note in notes)]).rstrip() + "\n"
