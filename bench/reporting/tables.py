"""Reports as tables, for the terminal and for Markdown."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from signrt.bench.reporting.report import FORMAT, Report, Row


class TextTable(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]


def number(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:,.0f}" if abs(value) >= 100 or value == round(value) else f"{value:.3g}"


def _times(ratio: float | None) -> str:
    return "" if ratio is None else f"{ratio:.2f}x" if ratio < 10 else f"{ratio:,.1f}x"


def _figure(row: Row | None) -> str:
    return "" if row is None or row.value is None else f"{number(row.value)} {row.unit}"


def _cells(row: Row) -> list[str]:
    spread = f"{number(row.low)} to {number(row.high)}" if row.samples > 1 and row.low is not None else ""
    details = [f"{name.replace('_', ' ')} {number(value)}" for name, value in row.details.items()]
    remarks = ", ".join(filter(None, [*details, row.note]))
    return [row.case, row.subject, _figure(row), _times(row.ratio), spread, str(row.samples or ""), remarks]


def _facts(report: Report) -> dict[str, str]:
    versions = ", ".join(f"{name} {version}" for name, version in report.versions.items())
    return {"date": report.created, **report.machine, **report.protocol, "versions": versions}


def report_tables(report: Report) -> list[TextTable]:
    tables = [TextTable("Set-up", ["Item", "Value"], [list(fact) for fact in _facts(report).items()])]
    for suite in dict.fromkeys(row.suite for row in report.rows):
        rows = [_cells(row) for row in report.rows if row.suite == suite]
        tables.append(
            TextTable(suite, ["Case", "Subject", "Median", "Ratio", "Range", "Samples", "Notes"], rows)
        )
    return tables


def comparison_tables(first: Report, second: Report) -> list[TextTable]:
    facts = _facts(first), _facts(second)
    rows = [[name, facts[0].get(name, ""), facts[1].get(name, "")] for name in facts[0] | facts[1]]
    tables = [TextTable("Set-up", ["Item", "A", "B"], rows)]
    a, b = ({(row.suite, row.case, row.subject): row for row in report.rows} for report in (first, second))
    for suite in dict.fromkeys(key[0] for key in a | b):
        rows = []
        for key in (key for key in a | b if key[0] == suite):
            left = a.get(key)
            right = b.get(key)
            change = right.value / left.value if left and right and left.value and right.value else None
            ratios = (_times(row.ratio if row else None) for row in (left, right))
            rows.append([*key[1:], _figure(left), _figure(right), _times(change), *ratios])
        tables.append(
            TextTable(suite, ["Case", "Subject", "A", "B", "B / A", "A's ratio", "B's ratio"], rows)
        )
    return tables


def to_markdown(tables: Sequence[TextTable], notes: Sequence[str]) -> str:
    def inert(text: str) -> str:
        return re.sub(r"[\\`*\[\]<>|&]", r"\\\g<0>", " ".join(text.split()))

    def line(cells: Sequence[str]) -> str:
        return "| " + " | ".join(map(inert, cells)) + " |"

    lines = [f"# {FORMAT}"]
    for title, header, rows in tables:
        lines += ["", f"## {inert(title)}", "", line(header), "|" + "---|" * len(header), *map(line, rows)]
    return "\n".join([*lines, "", *(f"- {inert(note)}" for note in notes)]).rstrip() + "\n"
