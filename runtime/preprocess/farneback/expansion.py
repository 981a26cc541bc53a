"""A picture's expansion: the quadratic that best fits the pixels around each one."""

import numpy as np

from signrt.runtime.arrays import Values
from signrt.runtime.preprocess.farneback.lanes import WIDTH, Lanes, helper, load, spread, store

# The five coefficients: of x, y, x squared, y squared, and half that of xy.
X, Y, XX, YY, XY = range(5)
TERMS = 5
FIT_RADIUS = 5
FIT_SIGMA = 1.2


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


@helper
def expand(picture: Values, side: int, expansion: Values, lines: Values) -> None:
    """Write the coefficients, [side, 5, side], of a picture, [side, side]. `lines` is scratch for three rows."""
    for y in range(side):
        for x in range(0, side, WIDTH):
            plain = PLAIN[0] * load(picture, (y, x))
            linear = spread(0)
            square = spread(0)
            for step in range(1, FIT_RADIUS + 1):
                below = load(picture, (min(y + step, side - 1), x))
                above = load(picture, (max(y - step, 0), x))
                plain = plain + PLAIN[step] * (below + above)
                linear = linear + LINEAR[step] * (below - above)
                square = square + SQUARE[step] * (below + above)
            store(lines, (0, x), plain)
            store(lines, (1, x), linear)
            store(lines, (2, x), square)
        for line in range(3):
            repeat_edges(lines, line, side)
        for x in range(0, side, WIDTH):
            mean, slope_x, curve_x = _filter_along(lines, 0, x)
            slope_y, twist, _ = _filter_along(lines, 1, x)
            curve_y, _, _ = _filter_along(lines, 2, x)
            store(expansion, (y, X, x), LINEAR_WEIGHT * slope_x)
            store(expansion, (y, Y, x), LINEAR_WEIGHT * slope_y)
            store(expansion, (y, XX, x), MEAN_WEIGHT * mean + SQUARE_WEIGHT * curve_x)
            store(expansion, (y, YY, x), MEAN_WEIGHT * mean + SQUARE_WEIGHT * curve_y)
            store(expansion, (y, XY, x), CROSS_WEIGHT * twist)


@helper
def _filter_along(lines: Values, line: int, x: int) -> tuple[Lanes, Lanes, Lanes]:
    """The plain, linear and square filters along one line. The compiler drops any that the caller ignores."""
    plain = PLAIN[0] * load(lines, (line, x))
    linear = spread(0)
    square = spread(0)
    for step in range(1, FIT_RADIUS + 1):
        right = load(lines, (line, x + step))
        left = load(lines, (line, x - step))
        plain = plain + PLAIN[step] * (right + left)
        linear = linear + LINEAR[step] * (right - left)
        square = square + SQUARE[step] * (right + left)
    return plain, linear, square


@helper
def repeat_edges(lines: Values, line: int, side: int) -> None:
    """Continue a line's first and last values into the room on either side of it."""
    store(lines, (line, -WIDTH), lines[line, 0])
    store(lines, (line, side), lines[line, side - 1])
