"""The matrices of Winograd's method, which convolves a tile of a map with far fewer multiplications.

Along one axis, a tile of `tile` outputs reads `tile + 2` inputs. The inputs and the three weights are each
turned into values at `tile + 2` *points*, multiplied point by point, and turned back. On a map, the same is
done along both axes.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from signrt.runtime.arrays import Values

KERNEL = 3
# Points near 1 in size keep rounding small. Each tile uses the first `tile + 1` of these, and infinity.
FINITE_POINTS = (0, 1, -1, 1 / 2, -2, -1 / 2)
# A larger tile saves more multiplications, but rounds worse and needs more memory for its weights.
TILES = (4, 5)


@dataclass(frozen=True)
class Tiling:
    """How one axis of a square map is cut into tiles.

    Attributes:
        side: The map's height and width.
        tile: How many outputs a tile has along the axis.
    """

    side: int
    tile: int

    @classmethod
    def cheapest(cls, side: int) -> "Tiling":
        """The tiling with the fewest multiplications: tiles of 5 for a side of 14, and of 4 for one of 16."""
        return min((cls(side, tile) for tile in TILES), key=lambda tiling: tiling.points * tiling.tiles)

    @property
    def tiles(self) -> int:
        """How many tiles cover the axis. The last may hang over its end."""
        return -(-self.side // self.tile)

    @property
    def points(self) -> int:
        """How many values a transformed tile has along the axis."""
        return self.tile + KERNEL - 1

    def input_matrix(self) -> Values:
        """Pads an axis with zeros, cuts it into overlapping tiles and transforms them: [points * tiles, side]."""
        transform = np.linalg.inv(self._powers(self.points)).T
        padded = np.zeros((self.points, self.tiles, self.tiles * self.tile + KERNEL - 1))
        for number in range(self.tiles):
            start = number * self.tile
            padded[:, number, start : start + self.points] = transform
        return padded[..., 1 : 1 + self.side].reshape(-1, self.side).astype(np.float32)

    def output_matrix(self) -> Values:
        """Transforms the tiles back, joins them and drops the overhang: [side, points * tiles]."""
        joined = np.einsum("po,st->sopt", self._powers(self.tile), np.eye(self.tiles))
        return np.array(joined.reshape(self.tiles * self.tile, -1)[: self.side], np.float32)

    def weights(self, kernels: NDArray[Any]) -> Values:
        """A convolution's weights, [outputs, inputs, 3, 3], at each pair of points: [points ** 2, inputs, outputs]."""
        outputs, inputs = kernels.shape[:2]
        transform = self._powers(KERNEL)
        both_axes = np.kron(transform, transform).astype(np.float32)
        taps = kernels.transpose(2, 3, 1, 0).reshape(KERNEL**2, -1)
        return np.asarray(both_axes @ taps).reshape(-1, inputs, outputs)

    def _powers(self, terms: int) -> NDArray[np.float64]:
        """Evaluates a polynomial at each point, [points, terms]. Its value at infinity is its last coefficient."""
        finite = np.vander(FINITE_POINTS[: self.points - 1], terms, increasing=True)
        return np.vstack([finite, np.eye(terms)[-1]], dtype=np.float64)
