"""Dense optical flow between two grey squares: compiled with Numba where that can be, and else OpenCV's."""

import logging
import threading
from functools import cache
from typing import Any, Protocol

import cv2

from signrt.runtime.arrays import Pixels, Values
from signrt.runtime.files.storage import cache_folder

log = logging.getLogger(__name__)
_loading = threading.Lock()


class Flow(Protocol):
    """Farneback's flow at the settings that the model was trained with. Any thread may use it.

    Attributes:
        name: The library that computes it, with its version.
    """

    name: str

    def prepare(self, grey: Pixels) -> Any:
        """Do the work that depends on one picture alone, [side, side]. The result is for `between`."""

    def between(self, previous: Any, current: Any) -> tuple[Values, Values]:
        """How far each pixel moved to the right and down, each [side, side]."""


class OpenCvFlow:
    """The `Flow` of installs without Numba, and the reference for the compiled one."""

    name = f"OpenCV {cv2.__version__}"

    def prepare(self, grey: Pixels) -> Pixels:
        """The picture itself: OpenCV does all its work for each pair."""
        return grey

    def between(self, previous: Pixels, current: Pixels) -> tuple[Values, Values]:
        """How far each pixel moved to the right and down, each [side, side]."""
        no_initial_flow: Any = None
        flow: Any = cv2.calcOpticalFlowFarneback(previous, current, no_initial_flow, 0.5, 3, 15, 3, 5, 1.2, 0)
        return flow[..., 0], flow[..., 1]


def fastest_flow() -> Flow:
    """The flow that this process uses. The first call loads it, and after an install also compiles it."""
    with _loading:
        return _load()


@cache
def _load() -> Flow:
    try:
        import numba

        from signrt.runtime.preprocess.compiled_flow import CompiledFlow
    except ImportError as error:
        if error.name != "numba":
            log.warning(
                "Optical flow will use OpenCV, which is slower, because Numba does not load: %s", error
            )
        return OpenCvFlow()
    config: Any = numba.config
    configured_folder = config.CACHE_DIR
    # With no folder named, Numba tries beside the source and then the user's home.
    for folder in (configured_folder, str(cache_folder() / "numba")):
        config.CACHE_DIR = folder
        try:
            return CompiledFlow()
        except (OSError, RuntimeError) as error:
            log.debug("Numba cannot keep its cache: %s", error)
        finally:
            config.CACHE_DIR = configured_folder
    # Compiling takes seconds, which every start would otherwise pay.
    log.warning("Optical flow will use OpenCV, which is slower, until SIGNRT_CACHE names a writable folder.")
    return OpenCvFlow()
