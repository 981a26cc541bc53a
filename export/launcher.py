"""Starts a checkpoint or a bundle as its user asked, calibrating INT8 first if there are clips for that."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from signrt.export.labels import ask_for_labels, is_classifier, takes_labels
from signrt.export.onnx.int8 import MAX_DRIFT, calibrate, supports_int8
from signrt.runtime import Classifier, Recognizer, Settings
from signrt.runtime.apps.archive.cluster import Cluster
from signrt.runtime.apps.interpreter.live_model import LiveModel, Progress
from signrt.runtime.arrays import Pixels
from signrt.runtime.backends.choice import OpenedBackend, recheck_backend
from signrt.runtime.backends.contract import Model
from signrt.runtime.errors import InputError
from signrt.runtime.model.training import TrainingFacts
from signrt.runtime.text.vocabulary import compile_vocabulary

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Launcher:
    """How to start a model. Each method takes what `prepare` returned, and logs which back end it got.

    Attributes:
        calibration_clips: Clips of signing to calibrate INT8 on first. A method's `settings` say how to crop them.
        max_drift: The percentage of held-out letters that this calibration may change.

    The other attributes are the arguments of `Recognizer`.
    """

    backend: str = "auto"
    device: str = "auto"
    precision: str = "auto"
    window: int | None = None
    threads: int | None = None
    calibration_clips: Sequence[Path] = ()
    max_drift: float = MAX_DRIFT

    def open_recognizer(self, model: Model, settings: Settings, allow_untrained: bool = False) -> Recognizer:
        """Load a model that spells."""
        recognizer = Recognizer(
            self._calibrated(model, settings), **self._arguments(), allow_untrained=allow_untrained
        )
        log.info("Using %s", recognizer.description)
        _check_vocabulary(settings, recognizer.info.classes)
        return recognizer

    def open_classifier(self, model: Model, facts: TrainingFacts) -> Classifier:
        """Load a model that names signs, with what its user knows of its training."""
        if not is_classifier(model):
            raise InputError(model.family.how_to_run)
        classifier = Classifier(model, labels=facts.labels, keypoints=facts.keypoints, **self._arguments())
        log.info("Using %s", classifier.description)
        ask_for_labels(classifier.info)
        return classifier

    def open_any(
        self, model: Model, settings: Settings, facts: TrainingFacts, allow_untrained: bool = False
    ) -> Recognizer | Classifier:
        """Load a model of any family, in the class that runs it."""
        if takes_labels(model.family):
            return self.open_classifier(model, facts)
        return self.open_recognizer(model, settings, allow_untrained)

    def open_runner(
        self, model: Model, settings: Settings, ray: str | None, workers_per_gpu: int | None = None
    ) -> Recognizer | Cluster:
        """Load a model that spells: in this process, or as a `Cluster` at the Ray address `ray`."""
        if ray is None:
            return self.open_recognizer(model, settings)
        cluster = Cluster(
            ray, self._calibrated(model, settings), workers_per_gpu=workers_per_gpu, **self._arguments()
        )
        log.info("Using %s", cluster.description)
        _check_vocabulary(settings, cluster.info.classes)
        return cluster

    def open_live(
        self, model: Model, settings: Settings, facts: TrainingFacts, previews: bool = True
    ) -> LiveModel:
        """Load a model for a live app, whose user can change its window or calibrate INT8 later.

        A `window` of 0 streams. None streams too, unless that lags, even with any `previews`, and the machine
        keeps up with a window.
        """
        # The frames for calibration have been cropped and mirrored already.
        on_squares = replace(settings, crop="none", mirror=False)

        def reopen(window: int | None, int8: bool) -> Recognizer | Classifier:
            launcher = replace(self, backend="auto", precision="int8") if int8 else self
            return replace(launcher, window=window).open_any(
                model.bundle("int8") if int8 else model, on_squares, facts
            )

        def calibrate_on(frames: Pixels, progress: Progress) -> None:
            calibrate(model.bundle("int8"), [frames], on_squares, progress=progress)

        live = LiveModel(
            reopen, self.window or None, calibrate_on if supports_int8(model.family) else None, previews
        )
        if self.window is None:
            live.shorten_lag(settings.fps)
        return live

    def recheck(self, model: Model, settings: Settings) -> OpenedBackend:
        """Run a bundle's known answers now. The result holds the trials, and its back end is closed again."""
        return recheck_backend(self._calibrated(model, settings).bundle(), **self._arguments())

    def _arguments(self) -> dict[str, Any]:
        return {name: vars(self)[name] for name in ("backend", "device", "precision", "window", "threads")}

    def _calibrated(self, model: Model, settings: Settings) -> Model:
        if not self.calibration_clips:
            return model
        return calibrate(model.bundle("int8"), self.calibration_clips, settings, self.max_drift)


def _check_vocabulary(settings: Settings, classes: Sequence[str]) -> None:
    """Build the trie before the first frame, so that the user hears now of words that cannot be spelled."""
    if settings.vocabulary:
        compile_vocabulary(tuple(settings.vocabulary), tuple(classes))
