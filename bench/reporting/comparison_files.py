"""Saves a comparison as Markdown, CSV, JSON or a chart, by the file's suffix."""

from pathlib import Path

from signrt.bench.reporting.comparison import Comparison
from signrt.bench.reporting.comparison_chart import CHART_MARK, comparison_chart
from signrt.bench.reporting.comparison_text import (
    BEST_TITLE,
    COMPARISON_FORMAT,
    comparison_csv,
    comparison_json,
    comparison_markdown,
)
from signrt.runtime.errors import OptionError
from signrt.runtime.files.storage import check_output, write_output
from signrt.runtime.host import require_packages

# What the start of a file holds if it is an earlier comparison. No other file is replaced, least of all a report.
MARKS = {
    ".md": f"\n\n## {BEST_TITLE}\n",
    ".csv": '"suite","case","machine",',
    ".json": f'{{"format": "{COMPARISON_FORMAT}"',
    ".svg": CHART_MARK,
    ".png": CHART_MARK,
}


def check_comparison_path(path: Path) -> None:
    """Refuse a path where a comparison cannot be saved, or where it would replace a file that is not one."""
    suffix = path.suffix.lower()
    if suffix not in MARKS:
        raise OptionError(f"{path} must end in .md, .csv, .json, .svg or .png.")
    if MARKS[suffix] == CHART_MARK:
        require_packages("matplotlib", extra="bench")

    def is_comparison(existing: Path) -> bool:
        with existing.open("rb") as file:
            return MARKS[suffix].encode() in file.read(1024)

    check_output(path, is_comparison)


def save_comparison(comparison: Comparison, path: Path, every_figure: bool = False) -> None:
    """Write a comparison to a path that `check_comparison_path` has accepted. `every_figure` is for Markdown."""
    match path.suffix.lower():
        case ".md":
            content = comparison_markdown(comparison, every_figure).encode()
        case ".csv":  # Excel reads UTF-8 only after a byte order mark.
            content = comparison_csv(comparison).encode("utf-8-sig")
        case ".json":
            content = comparison_json(comparison).encode()
        case suffix:
            content = comparison_chart(comparison, suffix[1:])
    write_output(path, content)
