"""A comparison as tables, Markdown, CSV and JSON."""

import json
import math
from collections.abc import Iterable

from signrt.bench.reporting.comparison import Comparison, Entry
from signrt.bench.reporting.report import FORMAT
from signrt.bench.reporting.tables import TextTable, format_number, to_markdown
from signrt.runtime.text.spreadsheet import csv_lines, plain_line

COMPARISON_FORMAT = f"{FORMAT} compare"
BEST_TITLE = "Each machine's best"
COLUMNS = (
    "suite",
    "case",
    "machine",
    "model",
    "size",
    "subject",
    "unit",
    "value",
    "low",
    "high",
    "samples",
    "against_baseline",
    "against_first",
    "is_best",
    "best_against_first",
    "note",
)
Cell = str | float | None


def format_times(ratio: float | None) -> str:
    """A ratio such as "2.50x", with more digits if it is small. None gives ""."""
    if ratio is None:
        return ""
    return f"{ratio:,.2f}x" if ratio >= 0.1 else f"{ratio:.2g}x"


def comparison_tables(comparison: Comparison, every_figure: bool = False) -> list[TextTable]:
    """Each machine's best in each case, then all the figures if they are asked for, then the set-ups."""
    best = _table(BEST_TITLE, (entry for entries in comparison.best.values() for entry in entries))
    # Without its last column, the ratio to each machine's own baseline, the table fits a narrow terminal.
    tables = [TextTable(best.title, best.header[:-1], [cells[:-1] for cells in best.rows])]
    if every_figure:
        tables.append(_table("Every figure", comparison.figures))
    set_ups = []
    for machine in comparison.machines:
        report = machine.report
        hardware = "; ".join(report.machine.values())
        model = report.protocol.get("model", "")
        set_ups.append([machine.name, hardware, model, report.versions.get("signrt", ""), report.created])
    return [*tables, TextTable("Set-ups", ["Machine", "Hardware", "Model", "signrt", "Date"], set_ups)]


def _table(title: str, entries: Iterable[Entry]) -> TextTable:
    header = ["Case", "Machine", "Subject", "Median (range)", "To first", "To baseline"]
    lines = []
    for entry in entries:
        row = entry.row
        value = _finite(row.value)
        low = _finite(row.low)
        high = _finite(row.high)
        figure = "" if value is None else f"{format_number(value)} {row.unit}"
        if row.samples > 1 and low is not None and high is not None:
            figure += f" ({format_number(low)} to {format_number(high)})"
        lines.append(
            [
                f"{row.suite}: {row.case}",
                entry.machine.name,
                row.subject,
                ", ".join(filter(None, [figure, row.note])),
                format_times(entry.against_first),
                format_times(row.ratio),
            ]
        )
    return TextTable(title, header, lines)


def comparison_markdown(comparison: Comparison, every_figure: bool = False) -> str:
    """`comparison_tables` as a page, with the warnings and the reports' notes below."""
    warnings = [f"Warning: {warning}" for warning in comparison.warnings]
    page = to_markdown(comparison_tables(comparison, every_figure), warnings + comparison.notes)
    return "".join(f"{plain_line(line)}\n" for line in page.splitlines())


def comparison_json(comparison: Comparison) -> str:
    """One object, with the warnings, the notes and a record of `COLUMNS` for every figure."""
    rows = [dict(zip(COLUMNS, record, strict=True)) for record in _records(comparison)]
    document = {"format": COMPARISON_FORMAT, "warnings": comparison.warnings, "notes": comparison.notes}
    return json.dumps(document | {"rows": rows}) + "\n"


def comparison_csv(comparison: Comparison) -> str:
    """A line of `COLUMNS` for every figure. Text is quoted and numbers are not."""
    return csv_lines([COLUMNS, *_records(comparison)])


def _records(comparison: Comparison) -> list[list[Cell]]:
    """The values of `COLUMNS` for each figure."""
    best = {id(entry.row): entry for entries in comparison.best.values() for entry in entries}
    records = []
    for entry in comparison.figures:
        row = entry.row
        machine = entry.machine
        as_best = best.get(id(row))
        record: list[Cell] = [
            row.suite,
            row.case,
            machine.name,
            machine.model,
            machine.size,
            row.subject,
            row.unit,
        ]
        record += [_finite(row.value), _finite(row.low), _finite(row.high), row.samples]
        record += [_finite(row.ratio), _finite(entry.against_first), int(as_best is not None)]
        records.append([*record, _finite(as_best.against_first) if as_best else None, row.note])
    return records


def _finite(value: float | None) -> float | None:
    return value if value is not None and math.isfinite(value) else None
