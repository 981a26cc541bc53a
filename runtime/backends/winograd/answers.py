"""The answers that a Winograd graph must reproduce before it is used."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from signrt.runtime.backends.contract import Backend
from signrt.runtime.backends.trials import run_schedule
from signrt.runtime.bundle.bundle import Bundle
from signrt.runtime.bundle.known_answers import SHRINK, KnownAnswers
from signrt.runtime.temporal.schedules import in_short_chunks

CLIP_LENGTH = 7


@dataclass(frozen=True)
class AnswersForTwin:
    """A bundle's known answers or, if it was exported without them, what its direct graph gives for some noise.

    Attributes:
        bundle: The model, which is a speller.
        direct: The back end that runs the bundle's own graphs.
    """

    bundle: Bundle
    direct: Backend

    def known_answers(self, precision: str) -> KnownAnswers | None:
        """The answers that this precision must reproduce."""
        if self.bundle.find_answers(precision) is not None:
            return self.bundle.known_answers(precision)
        info = self.bundle.info
        side = -(-info.input_size // SHRINK)
        random = np.random.default_rng(0)
        frames = random.integers(0, 256, (CLIP_LENGTH, side, side, 3), np.uint8)
        priors = random.integers(1, 256, (CLIP_LENGTH, info.map_size**2), np.uint8)
        clip = KnownAnswers(frames, priors, {})
        scores = run_schedule(self.direct, in_short_chunks(info.temporal_depths, CLIP_LENGTH), clip)
        return replace(clip, expected={CLIP_LENGTH: scores})

    def fingerprint(self, precision: str) -> Mapping[str, str]:
        """Changes whenever the model or its answers do."""
        return self.bundle.fingerprint(precision)
