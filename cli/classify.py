"""`signrt classify`."""

import json
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from typer import Argument, Exit, Option

from signrt.cli.options import AnyModelOptions, DeviceOptions, GloveOptions, RunOptions, expand_option_groups
from signrt.cli.probabilities import check_probabilities_path, save_probabilities
from signrt.cli.terminal import frame_progress, printable, report_error
from signrt.runtime import Prediction, Settings
from signrt.runtime.errors import InputError
from signrt.runtime.settings import parse_crop


@expand_option_groups
def classify(
    inputs: Annotated[list[Path], Argument(help="Videos, frame folders, pictures or keypoint .npy files.")],
    source: AnyModelOptions,
    hardware: DeviceOptions,
    gloves: GloveOptions,
    top: Annotated[int, Option(min=1, help="How many classes to list.")] = 5,
    crop: Annotated[
        str, Option(help="auto (the model's own), centre, corner, none, or X,Y,WIDTH,HEIGHT.")
    ] = "auto",
    mirror: Annotated[bool, Option("--mirror", help="Mirror the picture.")] = False,
    threads: Annotated[int | None, Option(min=1, help="CPU threads.")] = None,
    output_format: Annotated[
        Literal["text", "json"], Option("--format", help="json prints one line for each input.")
    ] = "text",
    probs: Annotated[Path | None, Option(help="Save the probabilities, inputs by classes, as .npy.")] = None,
) -> None:
    """Name the sign or gesture in each input, with one of the four classifiers."""
    from signrt.runtime.media.pictures import list_pictures  # Other commands start without Pillow.

    settings = Settings(crop=parse_crop(crop), mirror=mirror, hues=gloves.hues())
    status = 0
    rows = []
    if probs:
        check_probabilities_path(probs)
    run = RunOptions(hardware.backend, hardware.device, hardware.precision, threads=threads)
    with run.open_classifier(source.prepare_any(), source.read_labels()) as classifier:
        if classifier.info.span == 1:
            inputs = [item for path in inputs for item in (path.is_dir() and list_pictures(path)) or [path]]
        with frame_progress(len(inputs), lambda: None) as advance:
            for path in inputs:
                try:
                    prediction = classifier.classify(path, settings)
                except (InputError, OSError) as error:
                    status = report_error(str(error))
                    if output_format == "json":
                        print(json.dumps({"source": str(path), "error": str(error)}))
                    continue
                rows.append(prediction.probabilities)
                advance(prediction.frames, inputs=1)
                print(
                    json.dumps(prediction.to_dict(top)) if output_format == "json" else _text(prediction, top)
                )
    if probs and not status:  # Otherwise rows would no longer match inputs.
        save_probabilities(probs, np.stack(rows))
    raise Exit(status)


def _text(prediction: Prediction, top: int) -> str:
    guesses = (f"  {probability:.3f}  {label}" for label, probability in prediction.top(top))
    return printable("\n".join([f"{prediction.source}: {prediction.text or '(no sign)'}", *guesses]))
