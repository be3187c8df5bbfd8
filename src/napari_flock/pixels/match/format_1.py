"""How a model of format 1 meets an image, so that it gives the labels that it gave when it was saved."""

from dataclasses import dataclass, replace

import numpy as np

from napari_flock.execution import Job
from napari_flock.io.format_1 import as_stored
from napari_flock.io.image.record import ImageRecord
from napari_flock.pixels.classes.found import FoundClasses
from napari_flock.pixels.match.misfit import Misfit
from napari_flock.pixels.prepare.background import fades, is_coherent, is_flat_drawing, is_one_body
from napari_flock.pixels.prepare.channels import Channels
from napari_flock.pixels.prepare.gains import ScaleMatch
from napari_flock.pixels.prepare.preparation import PreparedImage, prepare
from napari_flock.pixels.prepare.sampling import Sample, in_real_units
from napari_flock.pixels.prepare.surround import Surround
from napari_flock.pixels.settings import Settings

_FAR = 3.0  # As models of format 1 were judged: three times the fit's squared distance.
_RESHAPED = 0.25  # Likewise: a quarter of the pixels in other deciles.


@dataclass(frozen=True, eq=False)
class Format1Rule:
    """What stands in for a `Standard`.

    Attributes
    ----------
    levels : ndarray of shape (n_channels,) or None
        The typical bright values to which each image is scaled; None for fixed scaling.
    distance : float
        The fitted pixels' mean distance from their classes.
    deciles, shares : ndarray of shape (9, D) and (D, 10)
        Their features' deciles, and the shares between.
    text : str or None
        The file of format 1, if it was read from one. Batch folders of format 1 know their model by this text.
    """

    levels: np.ndarray | None
    distance: float
    deciles: np.ndarray
    shares: np.ndarray
    text: str | None = None

    @property
    def scaling(self) -> str:
        """As for a `Standard`."""
        return "fixed" if self.levels is None else "per-image"

    def prepared(
        self, record: ImageRecord, channels: Channels, settings: Settings, job: Job, *, zero_is_class: bool
    ) -> PreparedImage:
        """Return an image's stored values, with only zeros for a surround and only a gain for a match."""
        record, unmatched = channels.matched(as_stored(record)), replace(settings, scaling="fixed")
        image = prepare(record, unmatched, job, zero_is_class=zero_is_class, find=_find_zeros)
        if self.levels is None:
            return image
        ordered = np.sort(np.abs(image.shaded.values), axis=1)
        own = ordered[:, int(0.75 * ordered.shape[1]) : int(0.95 * ordered.shape[1]) + 1].mean(axis=1)
        return replace(image, match=ScaleMatch(self.levels / np.where(own > 0, own, 1.0), 0 * own, "bright values"))

    def misfit(self, image: PreparedImage, found: FoundClasses) -> Misfit:
        """Return how far pixels lie from every class or, under per-image scaling, how the histogram differs."""
        features, mixture = found.space.project(image.corrected.values), found.partitions[found.choice.count]
        halved_squares = (mixture.costs(features) - mixture.base_costs[:, None]).min(axis=0)
        distance = np.fmin(halved_squares, 10 + 2 * len(features)).mean()
        far = (distance / max(self.distance, 0.25 * len(features)) - 1) / (_FAR - 1)
        bins = (np.searchsorted(edges, row[:4096]) for row, edges in zip(features, self.deciles.T, strict=True))
        shares = np.array([np.bincount(row, minlength=10) / len(row) for row in bins])
        reshaped = 0.5 * np.abs(shares - self.shares).sum(axis=1).max() / _RESHAPED
        return Misfit(
            float(max(0.0, far, reshaped * (self.levels is not None))),
            "Its values are unlike those that the model was fitted on. Fit a new model, which adapts to each image.",
        )


def _find_zeros(stored: Sample, record: ImageRecord, zero_is_class: bool) -> Surround | None:
    """Return exact zeros that lie around one body, or in an MRI or a scene."""
    sample = in_real_units(stored, record)
    if zero_is_class or not is_coherent(sample.blank) or is_flat_drawing(body := sample.take(~sample.blank[0])):
        return None
    level = np.abs(body.values).mean(axis=0)
    is_cut = not fades(level, level[body.blank[1:].any(axis=0)]) and is_one_body(sample, sample.blank[0])
    return Surround.of_zeros(record.n_channels) if record.kind is not None or is_cut else None
