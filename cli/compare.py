"""`signrt bench compare`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from signrt.bench.reporting import comparison_text
from signrt.bench.reporting.comparison import compare as compare_files
from signrt.bench.reporting.comparison_files import check_comparison_path, save_comparison
from signrt.cli.terminal import log, print_table, printable, show_logs

Format = Literal["table", "markdown", "csv", "json"]


def compare(
    files: Annotated[list[Path], Argument(help="Results saved by `signrt bench -o NAME.json`.")],
    every_figure: Annotated[
        bool, Option("--all", help="List every figure in the tables, as CSV and JSON always do.")
    ] = False,
    output_format: Annotated[Format, Option("--format", help="What to print.")] = "table",
    output: Annotated[
        list[Path] | None,
        Option("--output", "-o", help="Also save as .md, .csv, .json, or a .svg or .png chart."),
    ] = None,
) -> None:
    """Set each machine's best speed against the first's. Over 1x is better, for times as well as for rates."""
    show_logs()
    for path in output or []:
        check_comparison_path(path)
    comparison = compare_files(files)
    if output_format == "markdown":
        print(comparison_text.comparison_markdown(comparison, every_figure), end="")
    elif output_format == "csv":
        print(comparison_text.comparison_csv(comparison), end="")
    elif output_format == "json":
        print(comparison_text.comparison_json(comparison), end="")
    else:
        for table in comparison_text.comparison_tables(comparison, every_figure):
            print_table(*table)
        for note in comparison.notes:
            print(printable(note))
    for warning in comparison.warnings:
        log.warning("Warning: %s", printable(warning))
    for path in output or []:
        save_comparison(comparison, path, every_figure)
