"""Decides when a back end on the CPU builds its Winograd graph, and which chunks run on it."""

import logging
import os
import threading
from collections.abc import Mapping
from copy import copy
from typing import Any, Protocol, Self

from signrt.runtime.arrays import Values
from signrt.runtime.backends.contract import Backend, BackendConfig, Chunk
from signrt.runtime.backends.self_check import check_backend
from signrt.runtime.backends.winograd.answers import AnswersForTwin
from signrt.runtime.bundle.bundle import Bundle
from signrt.runtime.cancellation import Cancellation
from signrt.runtime.errors import SignrtError
from signrt.runtime.model.family import SpellerFamily

log = logging.getLogger(__name__)
# Building takes about as long as the graph saves on this many frames, so a shorter job is better off without it.
FRAMES_BEFORE_BUILDING = 128
# Each run reads all of the large weights, which fewer rows than this do not repay.
LEAST_ROWS = 4


class RewritableBackend(Backend, Protocol):
    """A back end that can run a rewritten backbone.

    Attributes:
        winograd: Chooses between it and its twin, for each chunk.
    """

    winograd: "WinogradSwitch[Any]"

    def with_backbone(self, graph: bytes, weights: Mapping[str, Values]) -> Self:
        """A twin that runs every chunk on this ONNX graph, with `weights` as further inputs.

        The graph has the bundle's inputs and outputs, so either twin can go on from the other's state.
        """


class WinogradSwitch[Rewritable: RewritableBackend]:
    """Builds a back end's Winograd twin once files have brought enough work. Any thread may use it.

    Only full chunks count as work, so live frames and previews never start the build.

    Args:
        bundle: The model that the back end runs.
        config: How it runs. Only a speller that streams in FP32 on the CPU gets a twin.
    """

    def __init__(self, bundle: Bundle, config: BackendConfig) -> None:
        self._bundle = bundle
        self._config = config
        self._twin: Rewritable | None = None
        self._frames = 0
        self._lock = threading.Lock()
        self._may_build = (
            (config.gpu, config.precision, config.window) == (None, "fp32", None)
            and isinstance(bundle.family, SpellerFamily)
            and os.environ.get("SIGNRT_WINOGRAD") != "0"
        )

    def choose(self, backend: Rewritable, chunk: Chunk) -> Rewritable:
        """Which of `backend` and its twin should run this chunk. One call builds the twin, while others go on."""
        if self._is_time_to_build(backend, chunk):
            # The twin is for every caller and is built once, so this caller's cancellation must not reach it.
            self._twin = Cancellation().run(self._build, backend)
        twin = self._twin  # Another thread may close the model meanwhile.
        return twin if twin is not None and chunk.plan.outputs >= LEAST_ROWS else backend

    def expect_long_job(self) -> None:
        """Have the next full chunk start the build, however few frames have been read."""
        with self._lock:
            self._frames = FRAMES_BEFORE_BUILDING

    def close(self) -> None:
        """Drop the twin and its weights."""
        self._may_build = False
        self._twin = None

    def _is_time_to_build(self, backend: Rewritable, chunk: Chunk) -> bool:
        with self._lock:
            if not self._may_build or chunk.plan.frames < backend.layouts[-1].frames:
                return False
            self._frames += chunk.plan.frames
            self._may_build = self._frames <= FRAMES_BEFORE_BUILDING
            return not self._may_build

    def _build(self, backend: Rewritable) -> Rewritable | None:
        """The twin, once it has passed the known answers. A job that is under way must not fail for want of it."""
        try:
            from signrt.runtime.backends.winograd.rewrite import rewrite_backbone

            rewritten = rewrite_backbone(self._bundle.checked_path(self._bundle.graph("backbone", "fp32")))
            if rewritten is None:
                return None
            twin = backend.with_backbone(*rewritten)
            twin.winograd = copy(self)  # This copy has no twin and builds none.
            twin.environment = backend.environment | {"convolutions": "winograd"}  # It has a pass of its own.
            check_backend(twin, self._config, AnswersForTwin(self._bundle, backend))
        except (SignrtError, ImportError, MemoryError, OSError) as error:
            log.warning("Not using Winograd's method, so files will take longer: %s", error)
            return None
        return twin
