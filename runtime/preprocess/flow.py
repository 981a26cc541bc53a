"""Dense optical flow between two grey squares: compiled with Numba where that can be, and else OpenCV's."""

import logging
import threading
from functools import cache
from typing import Any, Protocol

import cv2
import numpy as np
from numpy.typing import NDArray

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

    def distances(self, greys: Pixels, wanted: NDArray[np.bool_]) -> Values:
        """How far each pixel moves from one picture to the next.

        Args:
            greys: Consecutive pictures, [pictures, side, side], in one contiguous array.
            wanted: Which pairs of neighbours to measure, [pictures - 1].

        Returns:
            The distances in pixels, [wanted pairs, side, side].
        """


class OpenCvFlow:
    """The `Flow` of installs without Numba, and the reference for the compiled one."""

    name = f"OpenCV {cv2.__version__}"

    def distances(self, greys: Pixels, wanted: NDArray[np.bool_]) -> Values:
        """As in `Flow`."""
        distances = np.empty((np.count_nonzero(wanted), *greys.shape[1:]), np.float32)
        for first, distance in zip(np.flatnonzero(wanted), distances, strict=True):
            flow = opencv_farneback(greys[first], greys[first + 1])
            flow *= flow
            # `cv2.magnitude` would round differently, depending on where in memory its result lies.
            np.sqrt(flow[..., 0] + flow[..., 1], out=distance)
        return distances


def opencv_farneback(previous: Pixels, current: Pixels) -> Values:
    """How far each pixel of a grey picture moved to the right and down, [side, side, 2]."""
    no_initial_flow: Any = None
    flow = cv2.calcOpticalFlowFarneback(previous, current, no_initial_flow, 0.5, 3, 15, 3, 5, 1.2, 0)
    return np.asarray(flow)


def fastest_flow() -> Flow:
    """The flow that this process uses. The first call loads it, and after an install also compiles it."""
    with _loading:
        return _load()


@cache
def _load() -> Flow:
    try:
        import numba

        from signrt.runtime.preprocess.farneback.compiled_flow import CompiledFlow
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
