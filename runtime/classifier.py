"""The Python API of the classifiers."""

import weakref
from collections import deque
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from signrt.runtime.arrays import Pixels, Values
from signrt.runtime.backends.contract import Chunk
from signrt.runtime.loaded_model import LoadedModel, ModelSource
from signrt.runtime.media.frames import checked_pixels
from signrt.runtime.media.held_frames import Picture, as_keypoints, held_frame
from signrt.runtime.media.opening import Input
from signrt.runtime.model.families import find_family
from signrt.runtime.model.family import ClassifierFamily
from signrt.runtime.model.training import TrainingFacts
from signrt.runtime.pipeline.sampling import Sample, sample_input
from signrt.runtime.preprocess.crop import cropped
from signrt.runtime.preprocess.keypoints import Tracker, checked_keypoints
from signrt.runtime.results import Prediction
from signrt.runtime.settings import DEFAULTS, Crop, Settings
from signrt.runtime.temporal.tables import sliding_plan

NO_HAND = "no hand was found"


class Classifier(LoadedModel):
    """A loaded model that names one sign or gesture. Threads may share it.

    Args:
        labels: The names of its classes, in the order of training. Without them it uses the bundle's, or numbers.
        keypoints: For a model of keypoints, the parts of a frame in the order of training, such as
            "left,right,pose". Without them it uses the bundle's. Pictures cannot be read until they are known,
            unless the model takes all 1,662 of Holistic's values.

    The other arguments, and the attributes, are those of `LoadedModel`. No classifier has a window mode.
    """

    _family_kind = ClassifierFamily

    def __init__(
        self,
        model: ModelSource,
        *,
        labels: Sequence[str] | None = None,
        keypoints: str | Sequence[str] | None = None,
        backend: str = "auto",
        device: str = "auto",
        precision: str = "auto",
        window: int | None = None,
        threads: int | None = None,
        allow_untrained: bool = False,
    ) -> None:
        self._trackers: list[Tracker] = []
        self._idle_trackers: list[Tracker] = []
        super().__init__(
            model,
            backend=backend,
            device=device,
            precision=precision,
            window=window,
            threads=threads,
            allow_untrained=allow_untrained,
        )
        self.family = find_family(self.info.family).require(ClassifierFamily)
        try:
            self.info = TrainingFacts(labels, keypoints).added_to(self.info)
        except BaseException:
            self.close()
            raise

    def classify(self, source: "Input | Picture | Values", settings: Settings = DEFAULTS) -> Prediction:
        """Name the sign in one input.

        Args:
            source: The path of a video, a folder of frames, a picture, a .npy file of keypoints or a folder
                with one for each frame; or, in memory, what `Recognizer.transcribe` takes, one picture, or
                keypoints as floats [frames, values].
            settings: Its `crop`, `mirror`, `start`, `end`, `hues` and `colour_order` apply.

        Returns:
            The likeliest class, how sure it is, and every class's probability.
        """
        sample = self.sample(source, settings)
        prediction = SignStream(self, settings).advance(sample.frames, sample.name, sample.length)
        assert prediction is not None
        return prediction

    def sample(self, source: "Input | Picture | Values", settings: Settings = DEFAULTS) -> Sample:
        """The frames that `classify` gives to the model."""
        return sample_input(source, self.info, self.family, settings, Preparer(self, self.family.crop))

    def stream(self, settings: Settings = DEFAULTS) -> "SignStream":
        """Begin a live sequence of frames, which gives a prediction for the latest of them."""
        return SignStream(self, settings)

    def _lend_tracker(self, borrower: object) -> Tracker:
        """MediaPipe takes seconds to start, so its processes are used again."""
        self._check_open()
        try:
            tracker = self._idle_trackers.pop()
        except IndexError:
            tracker = None
        if tracker is None or not tracker.is_alive:
            tracker = Tracker(self.info.keypoint_layout)
            self._trackers.append(tracker)
        tracker.begins_clip = True
        weakref.finalize(borrower, self._idle_trackers.append, tracker)
        return tracker

    def close(self) -> None:
        """Release the model and stop any MediaPipe processes."""
        super().close()
        while self._trackers and not self._is_inherited:
            self._trackers.pop().close()


class Preparer:
    """Makes the model's input from the pictures of one clip or stream, in order."""

    def __init__(self, classifier: Classifier, usual_crop: Crop) -> None:
        self._classifier = classifier
        self._usual_crop = usual_crop
        self._tracker: Tracker | None = None

    def __call__(self, frame: Pixels | Values, settings: Settings, name: str = "") -> Values:
        info = self._classifier.info
        prepare = self._classifier.family.prepare
        if prepare is None and isinstance(frame, np.ndarray) and frame.ndim == 1:
            return np.array(checked_keypoints(frame[None], info.keypoint_layout, "Keypoints")[0], np.float32)
        crop = self._usual_crop if settings.crop == "auto" else settings.crop
        region = cropped(checked_pixels(frame), crop, name, settings.mirror)
        region = np.ascontiguousarray(region[:, ::-1]) if settings.mirror else region
        if prepare is not None:
            return prepare(region, info.frame_shape, settings)
        self._tracker = self._tracker or self._classifier._lend_tracker(self)
        return self._tracker.find(region)


class SignStream:
    """A window that slides over pushed frames, each of which is encoded once. One thread at a time."""

    def __init__(self, classifier: Classifier, settings: Settings) -> None:
        classifier._check_open()
        self._classifier = classifier
        self._settings = settings
        self._frames = 0
        self._hands_in_window: deque[bool] = deque(maxlen=classifier.info.span)
        self._stream_state = classifier._backend.new_stream_state()
        self._prepare = Preparer(classifier, classifier.family.live_settings.crop)

    def push(self, frame: "Picture | Values") -> Prediction | None:
        """Add one frame.

        Args:
            frame: One picture of a kind that `Stream.push` takes, or one frame's keypoints [values].

        Returns:
            The prediction for the latest `info.span` frames, or None until there are that many.
        """
        self._classifier._check_open()  # A forked child must not write to its parent's MediaPipe.
        given = as_keypoints(frame)
        if not (isinstance(given, np.ndarray) and given.ndim == 1):
            given = held_frame(frame, 0.0, self._settings).load()
        return self.advance([self._prepare(given, self._settings)], "<stream>", self._frames + 1)

    def advance(self, frames: Sequence[Values], name: str, length: int) -> Prediction | None:
        """Add up to a window of prepared frames. The prediction gives `name` and `length` as its input's."""
        self._classifier._check_open()
        info = self._classifier.info
        plan = sliding_plan(info.span, len(frames), self._frames + len(frames) >= info.span)
        chunk = Chunk(frames, plan, [True] * plan.outputs, lambda: np.empty((plan.outputs, 0), np.uint8))
        scores = self._stream_state.submit(chunk)().checked(name)
        self._frames += len(frames)
        family = self._classifier.family
        reads_keypoints = family.prepare is None
        if reads_keypoints:
            self._hands_in_window.extend(map(info.keypoint_layout.has_hand, frames))
        if not plan.outputs:
            return None
        prediction = family.predict(name, length, scores.probabilities[0], info.classes)
        if reads_keypoints and not any(self._hands_in_window):
            # A model that was trained on signs alone is often sure of one when it is given nothing.
            return replace(prediction, verdict="none", reason=NO_HAND)
        return prediction
