"""`signrt evaluate`."""

import json
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from signrt.bench.accuracy import evaluation
from signrt.bench.accuracy.datasets import DEFAULT_SCALE, find_dataset
from signrt.bench.accuracy.summary import summary_lines, summary_tables
from signrt.cli.options import ModelOptions, RayOptions, ReadingOptions, RunOptions, expand_option_groups
from signrt.cli.terminal import frame_progress, print_table
from signrt.runtime.errors import OptionError


@expand_option_groups
def evaluate(
    source: ModelOptions,
    reading: ReadingOptions,
    run: RunOptions,
    spread: RayOptions,
    dataset: Annotated[
        Path | None,
        Argument(
            help="A CSV of videos and labels, a ChicagoFSWild CSV or its folder, or an FSboard JSON file.",
            show_default=False,
        ),
    ] = None,
    frames: Annotated[Path | None, Option(help="The folder of clips. Default: beside the list.")] = None,
    boxes: Annotated[Path | None, Option(help="Each clip's square. Default: lambda_x_NAME.json.")] = None,
    scale: Annotated[int, Option(min=1, max=4, help="Which of each clip's squares to crop.")] = DEFAULT_SCALE,
    partition: Annotated[Literal["train", "dev", "test"], Option(help="The part of the data set.")] = "test",
    author_clock: Annotated[
        bool,
        Option("--author-clock", help="Time a clip at a time, without JPEG decoding, as the author does."),
    ] = False,
    output_format: Annotated[Literal["text", "json"], Option("--format")] = "text",
) -> None:
    """Measure letter accuracy and speed on a labelled data set."""
    if author_clock and spread.ray:
        raise OptionError(evaluation.CLOCK_NEEDS_ONE_PROCESS)
    settings = reading.settings()
    model = source.prepare()
    data = find_dataset(dataset, source.conf, frames, boxes, scale, partition, settings.crop)
    with (
        run.open_runner(model, settings, spread) as runner,
        frame_progress(len(data.clips), lambda: sum(clip.frames for clip in data.clips)) as advance,
    ):
        report = evaluation.evaluate(runner, data, settings, author_clock, advance)
    if output_format == "json":
        print(json.dumps(report))
    else:
        print("\n".join(summary_lines(report)))
        for table in summary_tables(report):
            print_table(*table)
