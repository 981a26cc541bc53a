"""`signrt classify`."""

import json
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from typer import Argument, Exit, Option

from signrt.cli.options import (
    AnyModelOptions,
    DeviceOptions,
    GloveOptions,
    expand_option_groups,
    given_settings,
)
from signrt.cli.terminal import frame_progress, printable, report_error
from signrt.export.launcher import Launcher
from signrt.runtime import Prediction
from signrt.runtime.apps.classification import classify_each, separate_pictures
from signrt.runtime.apps.probabilities import check_probabilities_path, save_probabilities


@expand_option_groups
def classify(
    inputs: Annotated[list[Path], Argument(help="Videos, frame folders, pictures or keypoints in .npy.")],
    source: AnyModelOptions,
    hardware: DeviceOptions,
    gloves: GloveOptions,
    top: Annotated[int, Option(min=1, help="How many classes to list.")] = 5,
    crop: Annotated[
        str | None,
        Option(help="auto (the model's own; the default), centre, corner, none, or X,Y,WIDTH,HEIGHT."),
    ] = None,
    mirror: Annotated[bool | None, Option(help="Mirror the picture.")] = None,
    threads: Annotated[int | None, Option(min=1, help="CPU threads.")] = None,
    output_format: Annotated[
        Literal["text", "json"], Option("--format", help="json prints one line for each input.")
    ] = "text",
    probs: Annotated[Path | None, Option(help="Save the probabilities, inputs by classes, as .npy.")] = None,
) -> None:
    """Name the sign or gesture in each input, with one of the four classifiers."""
    settings = given_settings(crop=crop, mirror=mirror, hues=gloves.hue or None)
    status = 0
    rows = []
    if probs:
        check_probabilities_path(probs)
    launcher = Launcher(hardware.backend, hardware.device, hardware.precision, threads=threads)
    with launcher.open_classifier(source.prepare_any(), source.training_facts()) as classifier:
        inputs = separate_pictures(inputs, classifier.info)
        with frame_progress(len(inputs), lambda: None) as advance:
            for path, result in classify_each(classifier, inputs, settings):
                if isinstance(result, Prediction):
                    rows.append(result.probabilities)
                    advance(result.frames, inputs=1)
                    print(json.dumps(result.to_dict(top)) if output_format == "json" else _text(result, top))
                else:
                    status = report_error(str(result))
                    if output_format == "json":
                        print(json.dumps({"source": str(path), "error": str(result)}))
    if probs and not status:  # Otherwise rows would no longer match inputs.
        save_probabilities(probs, np.stack(rows))
    raise Exit(status)


def _text(prediction: Prediction, top: int) -> str:
    if prediction.reason:
        return printable(f"{prediction.source}: (no sign: {prediction.reason})")
    guesses = (f"  {probability:.3f}  {label}" for label, probability in prediction.top(top))
    return printable("\n".join([f"{prediction.source}: {prediction.text or '(no sign)'}", *guesses]))
