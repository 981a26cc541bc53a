"""Makes a model's known answers with its plain source framework in FP32."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from signrt.export.synthetic import synthetic_frames
from signrt.runtime.arrays import Pixels
from signrt.runtime.bundle.known_answers import SHRINK, KnownAnswers
from signrt.runtime.model.families import find_family
from signrt.runtime.model.family import ClassifierFamily
from signrt.runtime.model.info import ModelInfo
from signrt.runtime.results import Scores
from signrt.runtime.settings import DEFAULTS

# Seven shares no factor with a chunk's size, so a row that is left over from another chunk is wrong.
# The shorter clips are for the windows that cannot hold it.
CLIP_LENGTHS = (7, 3, 1)


def speller_answers(info: ModelInfo, plain_scores: Callable[[Pixels, Pixels], Scores]) -> KnownAnswers:
    """MiCT-RANet's probabilities and attention for unrelated pictures, under random priors.

    Args:
        info: The model.
        plain_scores: Gives the scores for frames, uint8 [frames, size, size, 3], and priors, [frames, cells].
    """
    side = info.input_size // SHRINK
    small_frames = np.stack(_unrelated_pictures(max(CLIP_LENGTHS), side))
    # No prior is zero, so that every cell's attention says something about its features.
    priors = np.random.default_rng(0).integers(128, 256, (len(small_frames), info.map_size**2), np.uint8)
    answers = KnownAnswers(small_frames, priors, {})
    frames = answers.frames(info.frame_shape)
    expected = {length: plain_scores(frames[:length], priors[:length]) for length in CLIP_LENGTHS}
    return replace(answers, expected=expected)


def classifier_answers(info: ModelInfo, plain_probabilities: Callable[[Any], Any]) -> KnownAnswers:
    """A classifier's probabilities for two windows, the second one frame later than the first.

    Args:
        info: The model.
        plain_probabilities: Gives the probabilities, [classes], for a window, [span, *frame_shape].
    """
    count = info.span + 1
    prepare = find_family(info.family).require(ClassifierFamily).prepare
    if prepare is None:
        small_frames = np.random.default_rng(0).random((count, *info.frame_shape), np.float32)
    else:
        pictures = _unrelated_pictures(count, max(info.frame_shape))
        prepared = np.stack([prepare(picture, info.frame_shape, DEFAULTS) for picture in pictures])
        small_frames = prepared[:, ::SHRINK, ::SHRINK]
    answers = KnownAnswers(small_frames, np.empty((count, 0), np.uint8), {})
    frames = answers.frames(info.frame_shape)
    probabilities = np.stack([plain_probabilities(frames[:-1]), plain_probabilities(frames[1:])])
    return replace(answers, expected={count: Scores(probabilities)})


def _unrelated_pictures(count: int, side: int) -> list[NDArray[np.uint8]]:
    """No frame is like its neighbours, so one that takes another's place changes the answer."""
    return [next(synthetic_frames(1, side, side, seed)) for seed in range(count)]
