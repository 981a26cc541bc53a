"""`signrt evaluate`."""

import json
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

from signrt.bench.accuracy import evaluation
from signrt.bench.accuracy.datasets import open_dataset
from signrt.cli.options import ModelOptions, Ray, ReadingOptions, RunOptions, expand_option_groups
from signrt.cli.terminal import frame_progress, print_table
from signrt.export.models.mict_ranet.conf import Conf, read_conf
from signrt.runtime.errors import InputError


@expand_option_groups
def evaluate(
    source: ModelOptions,
    reading: ReadingOptions,
    run: RunOptions,
    dataset: Annotated[
        Path | None,
        Argument(help="A ChicagoFSWild CSV or its folder, or an FSboard JSON file.", show_default=False),
    ] = None,
    frames: Annotated[Path | None, Option(help="The folder of clips. Default: beside the list.")] = None,
    boxes: Annotated[Path | None, Option(help="Each clip's square. Default: lambda_x_NAME.json.")] = None,
    scale: Annotated[int, Option(min=1, max=4, help="Which of each clip's squares to crop.")] = 2,
    partition: Annotated[Literal["train", "dev", "test"], Option(help="The part of the data set.")] = "test",
    author_clock: Annotated[
        bool,
        Option("--author-clock", help="Time a clip at a time, without JPEG decoding, as the author does."),
    ] = False,
    output_format: Annotated[Literal["text", "json"], Option("--format")] = "text",
    ray: Ray = None,
) -> None:
    """Measure letter accuracy and speed on a labelled data set."""
    model = source.prepare()
    settings = reading.settings()
    conf = read_conf(source.conf) if source.conf and dataset is None else Conf()
    path = dataset or conf.dataset
    if path is None:
        raise InputError("Name a data set: a ChicagoFSWild CSV or an FSboard JSON file.")
    data = open_dataset(path, frames or conf.frames, boxes or conf.boxes, scale, partition)
    with (
        run.open_runner(model, settings, ray) as runner,
        frame_progress(len(data.clips), lambda: sum(clip.frames for clip in data.clips)) as advance,
    ):
        report = evaluation.evaluate(runner, data, settings, author_clock, advance)
    if output_format == "json":
        print(json.dumps(report))
    else:
        _print_report(report)


def _percent(errors: dict[str, Any]) -> str:
    return "none" if errors["letter_accuracy"] is None else f"{errors['letter_accuracy']:.2f}%"


def _print_report(report: dict[str, Any]) -> None:
    print(
        f"Letter accuracy: {_percent(report)} on {report['letters']:,} letters in {report['clips']:,} clips"
    )
    print(
        "Errors:",
        ", ".join(f"{kind} {report[kind]:,}" for kind in ("substitutions", "deletions", "insertions")),
    )
    print("Spaces:", ", ".join(f"{count:,} {fate}" for fate, count in report["spaces"].items()))
    print(f"Speed: {report['fps']:,.1f} FPS on {report['frames']:,} frames ({report['clock']})")
    if report["left_out"]:
        print(f"Left out: {report['left_out']:,} clips whose labels are not only letters and spaces")
    if report["confusions"]:
        rows = [
            [repr(row["label"]), repr(row["predicted"]), str(row["count"])] for row in report["confusions"]
        ]
        print_table("Most confused", ["Signed", "Read", "Times"], rows)
    rows = [
        [pace, str(row["letters"]), _percent(row)] for pace, row in report["by_frames_per_letter"].items()
    ]
    print_table("By signing speed", ["Frames per letter", "Letters", "Accuracy"], rows)
