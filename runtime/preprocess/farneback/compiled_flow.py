"""Runs the kernels over a batch of pictures, in one call that releases the GIL."""

import hashlib
import threading
from pathlib import Path
from typing import Any, NamedTuple

import numba
import numpy as np
from numpy.typing import NDArray

from signrt.runtime.arrays import Pixels, Values
from signrt.runtime.preprocess.farneback.expansion import TERMS, expand
from signrt.runtime.preprocess.farneback.lanes import OPTIONS, WIDTH, helper, load, padded_array, sqrt, store
from signrt.runtime.preprocess.farneback.pyramid import count_levels, enlarge, shrink
from signrt.runtime.preprocess.farneback.refinement import WINDOW, refine


class Workspace(NamedTuple):
    """The memory that one thread works in. Each is a `padded_array`, of which a smaller level uses the top left.

    Attributes:
        grey: The picture that is being expanded, [side, side].
        picture: One level of it.
        expansions: Those of the two latest pictures, [2, levels, side, 5, side].
        flows: [levels, side, 2, side].
        recent: Scratch for `refine`. `lines` and `line` are scratch for every kernel.
    """

    grey: Pixels
    picture: Values
    expansions: Values
    flows: Values
    recent: Values
    lines: Values
    line: Values


def new_workspace(side: int) -> Workspace:
    """The memory for pictures of this side."""
    levels = count_levels(side)
    return Workspace(
        grey=padded_array((side, side), np.uint8),
        picture=padded_array((side, side)),
        expansions=padded_array((2, levels, side, TERMS, side)),
        flows=padded_array((levels, side, 2, side)),
        recent=padded_array((WINDOW + 3, TERMS, side)),
        lines=padded_array((TERMS, side + WIDTH)),
        line=padded_array((side + 2 * WIDTH,)),
    )


class CompiledFlow:
    """A `Flow`. Making one compiles the kernels, or loads them from Numba's cache.

    Raises:
        RuntimeError: Numba has no folder that it can write its cache to.
    """

    name = f"Numba {numba.__version__}"

    def __init__(self) -> None:
        sources = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
        fingerprint = hashlib.sha256(sources).hexdigest()

        # The arrays come as a plain tuple. The cache would store a class's name, and break if that changed.
        def measure(greys: Pixels, wanted: NDArray[np.bool_], arrays: Any, distances: Values) -> None:
            # Numba's cache notices a change only in this file, or in a value that this function encloses.
            fingerprint  # noqa: B018
            _measure(greys, wanted, Workspace(*arrays), distances)

        arrays = tuple(new_workspace(WIDTH))
        examples = (np.empty((1, 1, 1), np.uint8), np.empty(1, bool), arrays, np.empty(1, np.float32))
        self._measure = numba.njit(tuple(map(numba.typeof, examples)), cache=True, **OPTIONS)(measure)
        self._of_this_thread = threading.local()

    def distances(self, greys: Pixels, wanted: NDArray[np.bool_]) -> Values:
        """As in `Flow`."""
        side = greys.shape[1]
        work = getattr(self._of_this_thread, "workspace", None)
        if work is None or len(work.picture) != side:
            work = self._of_this_thread.workspace = new_workspace(side)
        size = np.count_nonzero(wanted) * side * side
        distances = np.empty(size + WIDTH, np.float32)  # The last row's last lanes may reach past its end.
        self._measure(greys, wanted, tuple(work), distances)
        return distances[:size].reshape(-1, side, side)


@helper
def _measure(greys: Pixels, wanted: NDArray[np.bool_], work: Workspace, distances: Values) -> None:
    """Write the wanted pairs' distances one row after another. No picture is expanded twice."""
    side = greys.shape[1]
    written = 0
    for index in range(len(greys)):
        ends_a_pair = index > 0 and wanted[index - 1]
        begins_a_pair = index < len(wanted) and wanted[index]
        if ends_a_pair or begins_a_pair:
            _expand_each_level(greys[index], work.expansions[index % 2], work)
        if not ends_a_pair:
            continue
        _find_flow(work.expansions[(index - 1) % 2], work.expansions[index % 2], work)
        for y in range(side):
            for x in range(0, side, WIDTH):
                right = load(work.flows, (0, y, 0, x))
                down = load(work.flows, (0, y, 1, x))
                store(distances, (written + x,), sqrt(right * right + down * down))
            written += side


@helper
def _expand_each_level(grey: Pixels, expansions: Values, work: Workspace) -> None:
    side = len(grey)
    for y in range(side):
        for x in range(side):
            work.grey[y, x] = grey[y, x]
    for level in range(len(expansions)):
        shrink(work.grey, level, work.picture, work.line)
        expand(work.picture, side >> level, expansions[level], work.lines)


@helper
def _find_flow(first: Values, second: Values, work: Workspace) -> None:
    """Fill `work.flows` from two pictures' expansions. Each level starts from the flow of the next smaller one."""
    smallest = len(work.flows) - 1
    for level in range(smallest, -1, -1):
        side = len(work.picture) >> level
        flow = work.flows[level]
        if level == smallest:
            flow[:side, :, :side] = 0
        else:
            enlarge(work.flows[level + 1], side // 2, flow, work.line)
        refine(first[level], second[level], side, flow, work.recent, work.lines, work.line)
