"""Compares a classifier with its source framework in FP32."""

from collections.abc import Iterator, Sequence

import numpy as np

from signrt.export.models.classifier_checkpoints import ClassifierCheckpoint
from signrt.export.synthetic import synthetic_signing
from signrt.export.verification.verify import TOLERANCES, Comparison, check_origin
from signrt.runtime import Classifier, Settings
from signrt.runtime.media.opening import Input

LIMITS = TOLERANCES | {"fp32": 1e-4}


def verify(
    classifier: Classifier, checkpoint: ClassifierCheckpoint, clips: Sequence[Input], settings: Settings
) -> Iterator[Comparison]:
    """Compare on each clip, or on a synthetic one if there are none."""
    info = classifier.info
    check_origin(info, checkpoint)
    synthetic = synthetic_signing(info, info.span)
    for clip in clips or [synthetic if info.span > 1 else synthetic[0]]:
        name, length, frames = classifier.sample(clip, settings)
        expected = checkpoint.plain_probabilities(np.stack(frames))
        found = classifier.stream().advance(frames, name, length)
        assert found is not None
        labels = (found.label, info.classes[expected.argmax()]) if clips else (None, None)
        difference = float(np.abs(found.probabilities - expected).max())
        yield Comparison(
            name if clips else "synthetic clip", length, difference, LIMITS[classifier.precision], *labels
        )
