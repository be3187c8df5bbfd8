"""Dividing one class of a model in two."""

from napari_flock.clustering.mixture import Mixture
from napari_flock.errors import InputError
from napari_flock.pixels.fit.fitting import fit_halves
from napari_flock.pixels.model.data import ModelData
from napari_flock.pixels.prepare.gains import moved
from napari_flock.pixels.prepare.preparation import PreparedImage


def halves_of(model: ModelData, number: int, image: PreparedImage) -> Mixture:
    """Return the two Gaussians into which a class's pixels in an image divide best, the darker first."""
    if model.textures is not None and not model.is_taught:
        raise InputError("A class of texture cannot be split. Take more classes, or paint an example with a new label.")
    number, sample, match = model.untaught("split").checked(number), image.corrected, image.match
    members = sample.take(model.rule(match).of_sample(sample, denoised=True) == number)
    halves = fit_halves(members, model.found.space, model.settings) if len(members) > 1 else None
    if halves is None:
        raise InputError(f"{model.names[number - 1]} cannot be split: its pixels are too few, or all the same.")
    if match.moves is None:
        return halves
    # From where they lie in this image, back to among the shared classes.
    return moved(halves, model.found.partitions[len(match.moves)], -match.moves)
