"""What a search found."""

from dataclasses import dataclass

from napari_flock.clustering.mixture import Mixture
from napari_flock.pixels.classes.choice import CountChoice
from napari_flock.pixels.prepare.space import FeatureSpace


@dataclass(frozen=True, eq=False)
class FoundClasses:
    """The feature space, the classes for each count from the darkest on, and the choice of count."""

    space: FeatureSpace
    partitions: dict[int, Mixture]
    choice: CountChoice
