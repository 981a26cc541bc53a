"""`signrt bench`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from signrt.bench.accuracy.datasets import open_dataset
from signrt.bench.benchmark import benchmark
from signrt.bench.options import BenchOptions
from signrt.bench.reporting.files import check_report_path, save_report
from signrt.bench.reporting.tables import (
    TextTable,
    report_notes,
    report_tables,
    to_markdown,
)
from signrt.cli.options import AnyModelOptions, DeviceOptions, expand_option_groups
from signrt.cli.terminal import print_table, printable
from signrt.export.models.mict_ranet.checkpoint import SeededCheckpoint

Format = Literal["table", "json", "markdown"]
SUITES_HELP = (
    "summary (the default), throughput, windows, latency, streams, pipeline, files, server, ray, models, "
    "vocabulary; "
    "to compare saved results, see `signrt bench compare --help`"
)


@expand_option_groups
def bench(
    source: AnyModelOptions,
    hardware: DeviceOptions,
    suites: Annotated[list[str] | None, Argument(help=SUITES_HELP, show_default=False)] = None,
    full: Annotated[
        bool, Option("--full", help="Run suites whole, not a sample; with none named, the first five.")
    ] = False,
    threads: Annotated[int | None, Option(min=1, help="CPU threads for everything that is timed.")] = None,
    architecture: Annotated[str, Option(help="Without -m: v1-34, v1-18, v2-medium or v2-large.")] = "v1-34",
    dataset: Annotated[Path | None, Option(help="Take the clips from this data set.")] = None,
    frames: Annotated[Path | None, Option(help="The data set's folder of clips.")] = None,
    output_format: Annotated[Format, Option("--format")] = "table",
    output: Annotated[
        list[Path] | None, Option("--output", "-o", help="Also save as .json, .md, or a .svg or .png chart.")
    ] = None,
) -> None:
    """Measure speed beside the original program's structure. Needs no checkpoint and no data."""
    for path in output or []:
        check_report_path(path)
    model = (
        source.prepare_any() if source.model or source.conf else SeededCheckpoint(architecture, source.size)
    )
    data = open_dataset(dataset, frames) if dataset else None
    options = BenchOptions(hardware.backend, hardware.device, hardware.precision, full, data, threads)
    report = benchmark(model, suites or [], options)
    if output_format == "json":
        print(report.to_json())
    else:
        _print(report_tables(report), report_notes(report), output_format)
    for path in output or []:
        save_report(report, path)


def _print(tables: Sequence[TextTable], notes: Sequence[str], output_format: Format) -> None:
    if output_format == "markdown":
        print(to_markdown(tables, notes), end="")
    else:
        for table in tables:
            print_table(*table)
        for note in notes:
            print(printable(note))
