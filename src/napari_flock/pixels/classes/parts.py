"""The two parts of a model that can be replaced: what describes a pixel, and what tells its class from that.

Found classes use a `FeatureSpace` and a `Mixture`. Another part is a frozen dataclass of numbers, text and arrays, so
that it travels to a cluster and is saved as it is. `model.parts_file` lists how each kind is read back.
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from napari_flock.io.image.record import ImageRecord
from napari_flock.pixels.prepare.block_values import BlockValues
from napari_flock.pixels.prepare.sampling import Sample


class PixelFeatures(Protocol):
    """Describes each pixel by any number of features, which may depend on the pixels around it."""

    @property
    def n_features(self) -> int:
        """The number of features, D."""

    def halo(self, record: ImageRecord) -> int:
        """Return how many pixels away a value can still change a pixel's features in this image."""

    def of_block(self, values: BlockValues) -> np.ndarray:
        """Return the contiguous float32 (D, n_pixels) features of a padded block. Within the halo any will do."""

    def of_sample(self, sample: Sample, *, denoised: bool) -> np.ndarray:
        """Return the (D, n) features of sampled pixels on the model's scale, as well as their neighbours tell them.

        They serve estimates and splits, and never labels. ``denoised`` asks for a stand-in for smoothing.
        """


class PixelClassifier(Protocol):
    """Rates each class for each pixel. Smoothing, edits and probabilities all follow from that."""

    def __len__(self) -> int:
        """Return the number of classes, K."""

    def write_costs(self, points: np.ndarray, start: int, out: np.ndarray) -> None:
        """Fill the float32 ``out`` (K, n) for n of the ``points`` (D, n_pixels), from column ``start`` on.

        A cost is minus the logarithm of the class's probability, up to a constant for each pixel.
        """


@dataclass(frozen=True, eq=False)
class Parts:
    """Features, and a classifier of them."""

    features: PixelFeatures
    classifier: PixelClassifier
