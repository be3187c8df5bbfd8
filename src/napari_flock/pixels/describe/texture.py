"""The features on which classes are found by texture: the detail at each scale, averaged over a wide patch."""

from dataclasses import dataclass

import numpy as np

from napari_flock.io.image.record import ImageRecord
from napari_flock.pixels.describe.filters import FilterBank
from napari_flock.pixels.describe.scales import as_volume
from napari_flock.pixels.prepare.block_values import BlockValues
from napari_flock.pixels.prepare.blocks import spatial_axes
from napari_flock.pixels.prepare.sampling import Sample
from napari_flock.pixels.prepare.space import FeatureSpace


@dataclass(frozen=True, eq=False)
class TextureFeatures:
    """The ``filters`` measure textures in the space of ``values``; those are channels in their own ``space``."""

    values: FeatureSpace
    filters: FilterBank
    space: FeatureSpace

    @property
    def n_features(self) -> int:
        """The number of features, D."""
        return self.space.n_features

    def halo(self, record: ImageRecord) -> int:
        """Return how many pixels away a value can still change a pixel's features in this image."""
        return self.filters.texture_halo(self.filters.ruler.lags(record))

    def of_block(self, values: BlockValues) -> np.ndarray:
        """Return the float32 (D, n_pixels) features of a padded block."""
        return self.space.project(measured(self.values, self.filters, values).reshape(self.filters.n_textures, -1))

    def of_sample(self, sample: Sample, *, denoised: bool) -> np.ndarray:
        """Refuse, for a pixel and its nearest neighbours have no texture."""
        raise NotImplementedError("Textures are measured on whole blocks.")


def measured(space: FeatureSpace, filters: FilterBank, values: BlockValues) -> np.ndarray:
    """Return the textures of a padded block, of shape (n_textures, ...)."""
    record, valid = values.block.record, np.ones(values.shape, bool) if values.valid is None else values.valid
    long = spatial_axes(record)
    in_space, counts = (
        as_volume(each, long) for each in (space.of_block(values).reshape(-1, *valid.shape), valid[None])
    )
    return filters.textures(in_space, counts[0], filters.ruler.lags(record)).reshape(-1, *valid.shape)
