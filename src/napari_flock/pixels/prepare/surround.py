"""The pixels of an image that were filled in, and not measured."""

from dataclasses import dataclass

import numpy as np

_REACH = 4  # Pixels over which ringing falls from its peak to the tolerance, also at twice the resolution.


@dataclass(frozen=True, eq=False)
class Surround:
    """Pixels that lie within ``tolerance`` of the stored ``value`` (n_channels,) in every channel.

    ``in_patches`` spares lone pixels and thin lines of that value, which are the picture's own. Pixels beside
    a patch join it if they lie within ``ringing`` of the value.
    """

    value: np.ndarray
    tolerance: float = 0.0
    in_patches: bool = False
    ringing: float = 0.0

    @classmethod
    def of_zeros(cls, n_channels: int) -> "Surround":
        """Return the pixels that are zero in every channel."""
        return cls(np.zeros(n_channels))

    @property
    def halo(self) -> int:
        """The margin that makes a block's surround that of the whole image."""
        return 1 + (_REACH if self.ringing else 2) if self.in_patches else 0

    def spares(self, values: np.ndarray) -> np.ndarray:
        """Return True for each pixel of a block of stored values (n_channels, ...) that is part of the picture."""
        differs = self._differs(values, self.tolerance)
        if not self.in_patches or differs.all():
            return differs
        patches, allowed = ~_grown(differs), ~(self._differs(values, self.ringing) if self.ringing else differs)
        for _ in range(self.halo - 1):
            patches = _grown(patches) & allowed
        return ~patches

    def _differs(self, values: np.ndarray, tolerance: float) -> np.ndarray:
        differs = np.zeros(values.shape[1:], bool)
        for band, value in zip(values, self.value, strict=True):
            if tolerance:
                differs |= (band < value - tolerance) | (band > value + tolerance)
            else:  # Against a float, every integer of the band would first be converted to one.
                differs |= band != (int(value) if values.dtype.kind in "iu" else float(value))
            if differs.all():
                break
        return differs


def _grown(region: np.ndarray) -> np.ndarray:
    """Return the region with its neighbours along each axis: many times as fast as SciPy's dilation."""
    grown = region.copy()
    for axis in range(region.ndim):
        source, target = np.moveaxis(region, axis, 0), np.moveaxis(grown, axis, 0)
        target[1:] |= source[:-1]
        target[:-1] |= source[1:]
    return grown
