"""`signrt bench`."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from signrt.bench.accuracy.datasets import open_dataset
from signrt.bench.benchmark import benchmark
from signrt.bench.options import BenchOptions
from signrt.bench.reporting.files import check_report_path, save_report
from signrt.bench.reporting.report import Report
from signrt.bench.reporting.tables import TextTable, comparison_tables, report_tables, to_markdown
from signrt.cli.options import AnyModelOptions, DeviceOptions, expand_option_groups
from signrt.cli.terminal import print_table, printable
from signrt.export.models.mict_ranet.checkpoint import SeededCheckpoint
from signrt.runtime.errors import OptionError

Format = Literal["table", "json", "markdown"]
SUITES_HELP = (
    "throughput, windows, latency, streams (the default four), pipeline, files, server, ray, models; "
    "or: compare A B"
)


@expand_option_groups
def bench(
    source: AnyModelOptions,
    hardware: DeviceOptions,
    suites: Annotated[list[str] | None, Argument(help=SUITES_HELP, show_default=False)] = None,
    full: Annotated[bool, Option("--full", help="Run the whole protocol instead of a sample.")] = False,
    architecture: Annotated[str, Option(help="Without -m: v1-34, v1-18, v2-medium or v2-large.")] = "v1-34",
    dataset: Annotated[Path | None, Option(help="Take the clips from this data set.")] = None,
    frames: Annotated[Path | None, Option(help="The data set's folder of clips.")] = None,
    output_format: Annotated[Format, Option("--format")] = "table",
    output: Annotated[
        list[Path] | None, Option("--output", "-o", help="Also save as .json, .md, or a .svg or .png chart.")
    ] = None,
) -> None:
    """Measure speed beside the original program's structure. Needs no checkpoint and no data."""
    if suites and suites[0] == "compare":
        if len(suites) != 3 or output:
            raise OptionError(
                "Compare two saved results with `signrt bench compare A.json B.json [--format ...]`."
            )
        first = Report.read(Path(suites[1]))
        second = Report.read(Path(suites[2]))
        _print(comparison_tables(first, second), [], output_format)
        return
    for path in output or []:
        check_report_path(path)
    model = (
        source.prepare_any() if source.model or source.conf else SeededCheckpoint(architecture, source.size)
    )
    data = open_dataset(dataset, frames) if dataset else None
    options = BenchOptions(hardware.backend, hardware.device, hardware.precision, full, data)
    report = benchmark(model, suites or [], options)
    if output_format == "json":
        print(report.to_json())
    else:
        _print(report_tables(report), report.notes, output_format)
    for path in output or []:
        save_report(report, path)


def _print(tables: Sequence[TextTable], notes: Sequence[str], output_format: Format) -> None:
    if output_format == "markdown":
        print(to_markdown(tables, notes), end="")
    elif output_format == "json":
        print(json.dumps([table._asdict() for table in tables]))
    else:
        for table in tables:
            print_table(*table)
        for note in notes:
            print(printable(note))
