"""Improves a flow at one level of the pyramid, from the two pictures' expansions.

Each pixel gives two equations, A d = v, for its displacement d. They are solved by least squares over the window
around it, which takes the window's sums of the five distinct values in A'A and A'v.
"""

import numpy as np

from signrt.runtime.arrays import Values
from signrt.runtime.preprocess.farneback.expansion import TERMS, XX, XY, YY, X, Y, repeat_edges
from signrt.runtime.preprocess.farneback.lanes import (
    WIDTH,
    Lanes,
    first_where,
    floor,
    helper,
    load,
    spread,
    store,
    where,
)

Terms = tuple[Lanes, Lanes, Lanes, Lanes, Lanes]  # In the order X, Y, XX, YY, XY.
WINDOW_RADIUS = 7
WINDOW = 2 * WINDOW_RADIUS + 1
ROUNDS = 3
BORDER_WEIGHTS = (0.14, 0.14, 0.4472, 0.4472, 0.4472)
# OpenCV adds 1e-3 to a determinant of means. Ours is of sums over the window.
REGULARISER = 1e-3 * WINDOW**4
LANE_NUMBERS = np.arange(WIDTH, dtype=np.float32)


@helper
def refine(
    first: Values, second: Values, side: int, flow: Values, recent: Values, lines: Values, weights: Values
) -> None:
    """Improve the flow in place.

    Rows pass through one after another, so that the sums stay in the processor's nearest cache. Fifteen values
    are added as five sums of three, because a running sum would drift in FP32.

    Args:
        first: The earlier picture's expansion, [side, 5, side].
        second: The later picture's.
        side: This level's side. Any array may be larger.
        flow: How far each pixel moved to the right and down, [side, 2, side].
        recent: Scratch for the latest three rows' values and the latest fifteen sums of three, [18, 5, side].
        lines: Scratch for five rows.
        weights: Scratch for one row.
    """
    weights[:] = 1
    for distance, weight in enumerate(BORDER_WEIGHTS):
        weights[distance] = weight
        weights[side - 1 - distance] = weight
    for _ in range(ROUNDS):
        # A row's flow is replaced only after the row has given its own equations.
        for count in range(side + 2 * WINDOW_RADIUS):
            y = count - WINDOW_RADIUS
            latest = WINDOW + count % 3
            if count == 0 or 0 < y < side:
                _write_equations(first, second, side, flow, max(y, 0), weights, recent, latest)
            else:
                _copy_row(recent, WINDOW + (count - 1) % 3, latest, side)
            _add_down(recent, count, side, lines)
            if count >= WINDOW - 1:
                _add_along(lines, side)
                _solve(lines, side, flow, y - WINDOW_RADIUS)


@helper
def _write_equations(
    first: Values, second: Values, side: int, flow: Values, y: int, weights: Values, rows: Values, row: int
) -> None:
    """Write the five values of A'A and A'v, for each pixel of row `y`, to one of `rows`."""
    row_weight = weights[y]
    for x in range(0, side, WIDTH):
        flow_x = load(flow, (y, 0, x))
        flow_y = load(flow, (y, 1, x))
        inside, sampled = _sample(second, side, y, x, flow_x, flow_y)
        weight = row_weight * load(weights, (x,))
        # Where the displaced pixel is outside, its samples are zero and A is the first picture's alone.
        share = where(inside, 0.5, 1) * weight
        xx = share * (load(first, (y, XX, x)) + sampled[XX])
        yy = share * (load(first, (y, YY, x)) + sampled[YY])
        xy = share * (load(first, (y, XY, x)) + sampled[XY])
        v_x = 0.5 * weight * (load(first, (y, X, x)) - sampled[X]) + (xy * flow_y + xx * flow_x)
        v_y = 0.5 * weight * (load(first, (y, Y, x)) - sampled[Y]) + (yy * flow_y + xy * flow_x)
        store(rows, (row, X, x), xy * v_y + xx * v_x)
        store(rows, (row, Y, x), yy * v_y + xy * v_x)
        store(rows, (row, XX, x), xx * xx + xy * xy)
        store(rows, (row, YY, x), yy * yy + xy * xy)
        store(rows, (row, XY, x), (xx + yy) * xy)


@helper
def _sample(expansion: Values, side: int, y: int, x: int, flow_x: Lanes, flow_y: Lanes) -> tuple[int, Terms]:
    """Interpolate an expansion at sixteen displaced pixels. The mask that comes first says which are inside it.

    Fetching each pixel's neighbours on their own is slow. But flow is smooth, so most of the sixteen move by the
    same whole number of pixels, and then their neighbours lie side by side. Each such group is fetched at once.
    """
    columns = x + load(LANE_NUMBERS, (0,))
    at_x = columns + flow_x
    at_y = y + flow_y
    inside = (columns < side) & (at_x >= 0) & (at_x < side - 1) & (at_y >= 0) & (at_y < side - 1)
    tops = floor(at_y)
    shifts = floor(at_x) - columns
    right = at_x - floor(at_x)
    down = at_y - tops
    shares = ((1 - right) * (1 - down), right * (1 - down), (1 - right) * down, right * down)
    sampled = (spread(0), spread(0), spread(0), spread(0), spread(0))
    waiting = inside
    while waiting:
        top = first_where(waiting, tops)
        shift = first_where(waiting, shifts)
        group = waiting & (tops == top) & (shifts == shift)
        row = int(top)
        column = x + int(shift)
        sampled = (
            where(group, _blend(expansion, row, X, column, shares), sampled[X]),
            where(group, _blend(expansion, row, Y, column, shares), sampled[Y]),
            where(group, _blend(expansion, row, XX, column, shares), sampled[XX]),
            where(group, _blend(expansion, row, YY, column, shares), sampled[YY]),
            where(group, _blend(expansion, row, XY, column, shares), sampled[XY]),
        )
        waiting &= ~group
    return inside, sampled


@helper
def _blend(expansion: Values, y: int, term: int, x: int, shares: tuple[Lanes, ...]) -> Lanes:
    return (
        shares[0] * load(expansion, (y, term, x))
        + shares[1] * load(expansion, (y, term, x + 1))
        + shares[2] * load(expansion, (y + 1, term, x))
        + shares[3] * load(expansion, (y + 1, term, x + 1))
    )


@helper
def _copy_row(rows: Values, source: int, target: int, side: int) -> None:
    for x in range(0, side, WIDTH):
        for term in range(TERMS):
            store(rows, (target, term, x), load(rows, (source, term, x)))


@helper
def _add_down(recent: Values, count: int, side: int, lines: Values) -> None:
    """Keep the sum of the latest three rows, and write that of the latest fifteen to `lines`."""
    for term in range(TERMS):
        for x in range(0, side, WIDTH):
            total = load(recent, (WINDOW, term, x))
            total = total + load(recent, (WINDOW + 1, term, x)) + load(recent, (WINDOW + 2, term, x))
            store(recent, (count % WINDOW, term, x), total)
            for later in range(3, WINDOW, 3):
                total = total + load(recent, ((count + later) % WINDOW, term, x))
            store(lines, (term, x), total)


@helper
def _add_along(lines: Values, side: int) -> None:
    """Replace each value with the sum of the three that begin there."""
    for term in range(TERMS):
        repeat_edges(lines, term, side)
    for term in range(TERMS):
        for x in range(-WIDTH, side + WINDOW_RADIUS, WIDTH):
            total = load(lines, (term, x)) + load(lines, (term, x + 1)) + load(lines, (term, x + 2))
            store(lines, (term, x), total)


@helper
def _solve(threes: Values, side: int, flow: Values, y: int) -> None:
    for x in range(0, side, WIDTH):
        v_x = _window_sum(threes, X, x)
        v_y = _window_sum(threes, Y, x)
        xx = _window_sum(threes, XX, x)
        yy = _window_sum(threes, YY, x)
        xy = _window_sum(threes, XY, x)
        inverse = 1 / (xx * yy - xy * xy + REGULARISER)
        store(flow, (y, 0, x), (yy * v_x - xy * v_y) * inverse)
        store(flow, (y, 1, x), (xx * v_y - xy * v_x) * inverse)


@helper
def _window_sum(threes: Values, term: int, x: int) -> Lanes:
    total = load(threes, (term, x - WINDOW_RADIUS))
    for offset in range(3, WINDOW, 3):
        total = total + load(threes, (term, x - WINDOW_RADIUS + offset))
    return total
