"""The Python API of the classifiers."""

import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from signrt.runtime.backends.contract import Pixels, Run
from signrt.runtime.classify.clips import Sample, sample_input
from signrt.runtime.classify.families import find_family
from signrt.runtime.classify.keypoints import Tracker, checked_keypoints
from signrt.runtime.classify.prediction import Prediction, with_labels
from signrt.runtime.classify.preparation import Values
from signrt.runtime.loaded import LoadedModel, ModelSource
from signrt.runtime.plan import sliding_plan
from signrt.runtime.settings import DEFAULTS, Crop, Settings
from signrt.runtime.sources.frames import checked_pixels, cropped
from signrt.runtime.sources.opening import Input


class Classifier(LoadedModel):
    """A loaded classifier, which threads may share.

    `labels` names its classes, in the order of training. The other arguments are those of `Recognizer`.
    """

    def __init__(self, model: ModelSource, *, labels: Sequence[str] | None = None, **options: Any) -> None:
        self._trackers: list[Tracker] = []
        self._idle_trackers: list[Tracker] = []
        super().__init__(model, **options)
        try:
            self.info = self.info if labels is None else with_labels(self.info, labels)
        except BaseException:
            self.close()
            raise

    def _accept(self, family: str) -> None:
        self.family = find_family(family)

    def classify(self, source: Input | Values, settings: Settings = DEFAULTS) -> Prediction:
        """Name the sign in a video, a folder of frames, a picture or keypoints, on disk or in memory."""
        sample = self.sample(source, settings)
        prediction = SignStream(self, settings).advance(sample.frames, sample.name, sample.length)
        assert prediction is not None
        return prediction

    def sample(self, source: Input | Values, settings: Settings = DEFAULTS) -> Sample:
        """The frames that `classify` gives to the model."""
        return sample_input(source, self.info, self.family, settings, Preparer(self, self.family.crop))

    def stream(self, settings: Settings = DEFAULTS) -> "SignStream":
        return SignStream(self, settings)

    def _lend_tracker(self, borrower: object) -> Tracker:
        """MediaPipe takes seconds to start, so its processes are used again."""
        self._check_open()
        try:
            tracker = self._idle_trackers.pop()
        except IndexError:
            tracker = None
        if tracker is None or not tracker.is_alive:
            tracker = Tracker(self.info.input_size)
            self._trackers.append(tracker)
        tracker.begins_clip = True
        weakref.finalize(borrower, self._idle_trackers.append, tracker)
        return tracker

    def close(self) -> None:
        super().close()
        while self._trackers:
            self._trackers.pop().close()


class Preparer:
    """Makes the model's input from the pictures of one clip or stream, in order."""

    def __init__(self, classifier: Classifier, usual_crop: Crop) -> None:
        self._classifier, self._usual_crop = classifier, usual_crop
        self._tracker: Tracker | None = None

    def __call__(self, frame: Pixels | Values, settings: Settings) -> Values:
        info, prepare = self._classifier.info, self._classifier.family.prepare
        if prepare is None and isinstance(frame, np.ndarray) and frame.ndim == 1:
            return np.array(checked_keypoints(frame[None], info.input_size, "Keypoints")[0], np.float32)
        region = cropped(
            checked_pixels(frame), self._usual_crop if settings.crop == "auto" else settings.crop
        )
        region = np.ascontiguousarray(region[:, ::-1]) if settings.mirror else region
        if prepare is not None:
            return prepare(region, info.frame_shape, settings)
        self._tracker = self._tracker or self._classifier._lend_tracker(self)
        return self._tracker.find(region)


class SignStream:
    """A window that slides over pushed frames, each of which is encoded once. One thread at a time."""

    def __init__(self, classifier: Classifier, settings: Settings) -> None:
        classifier._check_open()
        self._classifier, self._settings, self._frames = classifier, settings, 0
        self._lane = classifier._backend.open_lane()
        self._prepare = Preparer(classifier, classifier.family.live_crop)

    def push(self, frame: Pixels | Values) -> Prediction | None:
        """Add an RGB picture, or one frame's keypoints. Gives None until the window has filled."""
        return self.advance([self._prepare(frame, self._settings)], "<stream>", self._frames + 1)

    def advance(self, frames: Sequence[Values], name: str, length: int) -> Prediction | None:
        """Add up to a window of prepared frames."""
        self._classifier._check_open()
        info = self._classifier.info
        plan = sliding_plan(info.span, len(frames), self._frames + len(frames) >= info.span)
        run = Run(frames, plan, [True] * plan.outputs, lambda: np.empty((plan.outputs, 0), np.uint8))
        scores = self._lane.submit(run)().checked(name)
        self._frames += len(frames)
        if not plan.outputs:
            return None
        return Prediction.of(name, length, scores.probabilities[0], info, self._classifier.family)
