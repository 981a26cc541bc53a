"""The inner loops of Farneback's flow, written for Numba to vectorise. `compiled_flow` calls them.

Each loop runs along a row and touches few arrays, since that is what the compiler turns into vector code.
Every array is FP32 and contiguous, and belongs to one level of the pyramid, a square of `side` pixels.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np
from numba import njit

from signrt.runtime.arrays import Values

# The expansion's five coefficients: of x, y, x squared, y squared, and half that of xy.
X, Y, XX, YY, XY = range(5)
TERMS = 5
FIT_RADIUS = 5
FIT_SIGMA = 1.2
WINDOW_RADIUS = 7
ROUNDS = 3
BORDER_WEIGHTS = (0.14, 0.14, 0.4472, 0.4472, 0.4472)
# OpenCV adds 1e-3 to a determinant of means. Ours is of sums over the window.
REGULARISER = np.float32(1e-3 * (2 * WINDOW_RADIUS + 1) ** 4)
ZERO = np.float32(0)
HALF = np.float32(0.5)
ONE = np.float32(1)
# Multiplications and additions may fuse, but nothing is reordered, so results hardly depend on the processor.
OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "fastmath": {"contract"}}
Function = TypeVar("Function", bound=Callable[..., Any])


def helper(function: Function) -> Function:
    """Compile a function into its callers."""
    return cast(Function, njit(**OPTIONS, forceinline=True)(function))


def _fit_constants() -> tuple[Values, Values]:
    """Half of each filter (a Gaussian times 1, x and x squared), and the weights that make the fit from them."""
    offsets = np.arange(-FIT_RADIUS, FIT_RADIUS + 1)
    gaussian = np.exp(-(offsets**2) / (2 * FIT_SIGMA**2))
    gaussian /= gaussian.sum()
    x, y = (grid.ravel() for grid in np.meshgrid(offsets, offsets))
    basis = np.stack([np.ones_like(x), x, y, x * x, y * y, x * y])
    inverse = np.linalg.inv(basis * np.outer(gaussian, gaussian).ravel() @ basis.T)
    filters = np.stack([gaussian * offsets**power for power in range(3)])[:, FIT_RADIUS:]
    weights = np.array([inverse[1, 1], inverse[0, 3], inverse[3, 3], inverse[5, 5] / 2])
    return filters.astype(np.float32), weights.astype(np.float32)


(PLAIN, LINEAR, SQUARE), (LINEAR_WEIGHT, MEAN_WEIGHT, SQUARE_WEIGHT, CROSS_WEIGHT) = _fit_constants()


def expand(padded: Values, planes: Values, pixels: Values) -> None:
    """Fit a quadratic around each pixel.

    Args:
        padded: The picture with its edges repeated, [side + 10, side + 10].
        planes: Receives the coefficients a row at a time, [side, 5, side].
        pixels: Receives the same a pixel at a time, [side, side, 5], which is quicker to sample.
    """
    side = planes.shape[0]
    width = side + 2 * FIT_RADIUS
    plain = np.empty(width, np.float32)
    linear = np.empty(width, np.float32)
    square = np.empty(width, np.float32)
    for y in range(side):
        for x in range(width):
            by_plain = padded[y + FIT_RADIUS, x] * PLAIN[0]
            by_linear = ZERO
            by_square = ZERO
            for step in range(1, FIT_RADIUS + 1):
                below = padded[y + FIT_RADIUS + step, x]
                above = padded[y + (FIT_RADIUS - step), x]
                by_plain += PLAIN[step] * (below + above)
                by_linear += LINEAR[step] * (below - above)
                by_square += SQUARE[step] * (below + above)
            plain[x] = by_plain
            linear[x] = by_linear
            square[x] = by_square
        row = planes[y]
        for x in range(side):
            row[X, x] = LINEAR_WEIGHT * _odd_filter(plain, x, LINEAR)
        for x in range(side):
            row[Y, x] = LINEAR_WEIGHT * _even_filter(linear, x, PLAIN)
        for x in range(side):
            row[XY, x] = CROSS_WEIGHT * _odd_filter(linear, x, LINEAR)
        for x in range(side):
            mean = _even_filter(plain, x, PLAIN)
            row[XX, x] = MEAN_WEIGHT * mean + SQUARE_WEIGHT * _even_filter(plain, x, SQUARE)
        for x in range(side):
            mean = _even_filter(plain, x, PLAIN)
            row[YY, x] = MEAN_WEIGHT * mean + SQUARE_WEIGHT * _even_filter(square, x, PLAIN)
        interleaved = pixels[y].reshape(-1)
        for x in range(side):
            for term in range(TERMS):
                interleaved[TERMS * x + term] = row[term, x]


@helper
def _even_filter(row: Values, x: int, taps: Values) -> Any:
    """The eleven values from `x` on, weighted symmetrically. A loop here would keep the caller's from vectorising."""
    return (
        taps[0] * row[x + 5]
        + taps[1] * (row[x + 6] + row[x + 4])
        + taps[2] * (row[x + 7] + row[x + 3])
        + taps[3] * (row[x + 8] + row[x + 2])
        + taps[4] * (row[x + 9] + row[x + 1])
        + taps[5] * (row[x + 10] + row[x])
    )


@helper
def _odd_filter(row: Values, x: int, taps: Values) -> Any:
    """As `_even_filter`, but the values before the centre are subtracted."""
    return (
        taps[1] * (row[x + 6] - row[x + 4])
        + taps[2] * (row[x + 7] - row[x + 3])
        + taps[3] * (row[x + 8] - row[x + 2])
        + taps[4] * (row[x + 9] - row[x + 1])
        + taps[5] * (row[x + 10] - row[x])
    )


def refine(first: Values, second: Values, flow_x: Values, flow_y: Values) -> None:
    """Improve the flow at one level, in place.

    Rows pass through one after another, so that the sums stay in the processor's nearest cache. Fifteen values
    are added as five sums of three, because a running sum would drift in FP32.

    Args:
        first: The earlier picture's `planes`, from `expand`.
        second: The later picture's `pixels`.
        flow_x: How far each pixel moved to the right, [side, side].
        flow_y: How far it moved down.
    """
    side = len(first)
    window = 2 * WINDOW_RADIUS + 1
    weights = np.ones(side, np.float32)
    for distance, weight in enumerate(BORDER_WEIGHTS):
        weights[distance] = weight
        weights[side - 1 - distance] = weight
    width = side + 2 * WINDOW_RADIUS
    size = TERMS * width
    sampled = np.empty((TERMS, side), np.float32)
    corners = np.empty(side, np.uint32)
    shares = np.empty((3, side), np.float32)
    latest_rows = np.zeros((3, size), np.float32)
    sums_of_three = np.zeros((window, size), np.float32)
    sums = np.empty(size, np.float32)
    scratch = np.empty(size, np.float32)
    latest_by_term = latest_rows.reshape(3, TERMS, width)
    sums_by_term = sums.reshape(TERMS, width)
    flat_second = second.reshape(-1)
    for _ in range(ROUNDS):
        # A row's flow is replaced only after the row has given its own equations.
        for count in range(side + 2 * WINDOW_RADIUS):
            y = count - WINDOW_RADIUS
            if count == 0 or 0 < y < side:
                y = max(y, 0)
                _locate(flow_x[y], flow_y[y], y, corners, shares)
                _sample(flat_second, corners, shares, sampled)
                equations = latest_by_term[count % 3]
                _equations(first[y], sampled, shares[2], flow_x[y], flow_y[y], weights, weights[y], equations)
            else:
                _copy(latest_rows[(count + 2) % 3], latest_rows[count % 3])
            _add_three(latest_rows[0], latest_rows[1], latest_rows[2], sums_of_three[count % window])
            if count >= window - 1:
                _add_every_third_row(sums_of_three, count % 3, sums)
                _add_along(sums, scratch)
                _solve(sums_by_term, flow_x[count - window + 1], flow_y[count - window + 1])


@helper
def _locate(flow_x: Values, flow_y: Values, y: int, corners: Any, shares: Values) -> None:
    """For each displaced pixel: its top left neighbour, how far past it it lies, and whether it is inside."""
    side = len(flow_x)
    last = np.float32(side - 1)
    for x in range(side):
        at_x = np.float32(np.int32(x)) + flow_x[x]
        at_y = np.float32(y) + flow_y[x]
        is_inside = (at_x >= ZERO) & (at_x < last) & (at_y >= ZERO) & (at_y < last)
        left = np.floor(at_x if is_inside else ZERO)
        top = np.floor(at_y if is_inside else ZERO)
        corners[x] = np.int32((top * np.float32(side) + left) * np.float32(TERMS))
        shares[0, x] = at_x - left
        shares[1, x] = at_y - top
        shares[2, x] = ONE if is_inside else ZERO


@helper
def _sample(pixels: Values, corners: Any, shares: Values, sampled: Values) -> None:
    """Interpolate the later picture's coefficients at each displaced pixel of a row."""
    down = np.uint64(TERMS * len(corners))
    right = np.uint64(TERMS)
    for x in range(len(corners)):
        lower_right = shares[0, x] * shares[1, x]
        upper_right = shares[0, x] - lower_right
        lower_left = shares[1, x] - lower_right
        upper_left = ONE - shares[0, x] - lower_left
        corner = np.uint64(corners[x])
        for term in range(TERMS):
            at = corner + np.uint64(term)
            sampled[term, x] = (
                upper_left * pixels[at]
                + upper_right * pixels[at + right]
                + lower_left * pixels[at + down]
                + lower_right * pixels[at + down + right]
            )


@helper
def _equations(
    own: Values,
    sampled: Values,
    inside: Values,
    flow_x: Values,
    flow_y: Values,
    weights: Values,
    row_weight: Any,
    rows: Values,
) -> None:
    """The five distinct values of each pixel's A'A and A'v, as five `rows` whose edges are repeated."""
    side = len(flow_x)
    for x in range(side):
        is_inside = inside[x] > ZERO
        weight = weights[x] * row_weight
        xx = HALF * (own[XX, x] + sampled[XX, x]) if is_inside else own[XX, x]
        yy = HALF * (own[YY, x] + sampled[YY, x]) if is_inside else own[YY, x]
        xy = HALF * (own[XY, x] + sampled[XY, x]) if is_inside else own[XY, x]
        change_x = HALF * (own[X, x] - (sampled[X, x] if is_inside else ZERO))
        change_y = HALF * (own[Y, x] - (sampled[Y, x] if is_inside else ZERO))
        v_x = weight * (change_x + (xy * flow_y[x] + xx * flow_x[x]))
        v_y = weight * (change_y + (yy * flow_y[x] + xy * flow_x[x]))
        xx *= weight
        yy *= weight
        xy *= weight
        rows[X, x + WINDOW_RADIUS] = xy * v_y + xx * v_x
        rows[Y, x + WINDOW_RADIUS] = yy * v_y + xy * v_x
        rows[XX, x + WINDOW_RADIUS] = xx * xx + xy * xy
        rows[YY, x + WINDOW_RADIUS] = yy * yy + xy * xy
        rows[XY, x + WINDOW_RADIUS] = (xx + yy) * xy
    for term in range(TERMS):
        leftmost = rows[term, WINDOW_RADIUS]
        rightmost = rows[term, WINDOW_RADIUS + side - 1]
        for x in range(WINDOW_RADIUS):
            rows[term, x] = leftmost
            rows[term, WINDOW_RADIUS + side + x] = rightmost


@helper
def _copy(source: Values, target: Values) -> None:
    for index in range(len(target)):
        target[index] = source[index]


@helper
def _add_three(first: Values, second: Values, third: Values, total: Values) -> None:
    for index in range(len(total)):
        total[index] = first[index] + second[index] + third[index]


@helper
def _add_every_third_row(rows: Values, start: int, total: Values) -> None:
    for x in range(len(total)):
        total[x] = (
            rows[start, x]
            + rows[start + 3, x]
            + rows[start + 6, x]
            + rows[start + 9, x]
            + rows[start + 12, x]
        )


@helper
def _add_along(values: Values, threes: Values) -> None:
    """Replace each value with the sum of the fifteen that begin there."""
    for x in range(len(values) - 2):
        threes[x] = values[x] + values[x + 1] + values[x + 2]
    for x in range(len(values) - 14):
        values[x] = threes[x] + threes[x + 3] + threes[x + 6] + threes[x + 9] + threes[x + 12]


@helper
def _solve(rows: Values, flow_x: Values, flow_y: Values) -> None:
    for x in range(len(flow_x)):
        xx = rows[XX, x]
        yy = rows[YY, x]
        xy = rows[XY, x]
        inverse = ONE / (xx * yy - xy * xy + REGULARISER)
        flow_x[x] = (yy * rows[X, x] - xy * rows[Y, x]) * inverse
        flow_y[x] = (xx * rows[Y, x] - xy * rows[X, x]) * inverse
