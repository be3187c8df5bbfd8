"""Where a layer lies in the viewer, and how a result comes to lie exactly on it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from napari.utils.transforms import Affine

from napari_flock.errors import InputError

TRANSFORM_KEYS = ("scale", "translate", "rotate", "shear", "affine", "units", "axis_labels")


def world_matrix(transform: dict[str, Any]) -> np.ndarray:
    """Return the homogeneous matrix from a layer's indices to world coordinates."""
    return np.asarray(transform["affine"]) @ _physical(transform).affine_matrix


def _physical(transform: dict[str, Any]) -> Affine:
    return Affine(**{key: transform[key] for key in ("scale", "translate", "rotate", "shear")})


def select_dims(transform: dict[str, Any], dims: list[int]) -> dict[str, Any]:
    """Return the transform of a layer that has only ``dims``, in that order."""
    n_dims = len(transform["scale"])
    shear = np.eye(n_dims)
    if np.ndim(transform["shear"]) == 1:
        shear[np.triu_indices(n_dims, 1)] = transform["shear"]
    else:
        shear = np.asarray(transform["shear"])
    rotate, affine = np.asarray(transform["rotate"]), np.asarray(transform["affine"])
    return {
        **{key: [transform[key][dim] for dim in dims] for key in ("scale", "translate", "units", "axis_labels")},
        "rotate": rotate[np.ix_(dims, dims)],
        "shear": shear[np.ix_(dims, dims)],
        "affine": affine[np.ix_([*dims, n_dims], [*dims, n_dims])],
    }


@dataclass(frozen=True, eq=False)
class Placement:
    """How an array of an image's pixels, without channels, is laid on the image's layer.

    napari aligns layers by their last dimensions. So a channel dimension is dropped only where it comes
    first; elsewhere the result gets that dimension too, as a view that repeats one array.

    Attributes
    ----------
    transform : dict
        The source layer's scale, translate, rotate, shear, affine, units and axis_labels.
    channel_dim : int, optional
        The dimension of the source layer that holds channels. The last axis of an RGB layer is none.
    n_channels : int
        The length of that dimension.
    """

    transform: dict[str, Any]
    channel_dim: int | None = None
    n_channels: int = 1

    def __post_init__(self) -> None:
        """Refuse a transform under which the channels of one pixel lie in different places."""
        if self.channel_dim is not None:
            linear, others = world_matrix(self.transform)[:-1, :-1], self.pixel_dims
            if not np.allclose([linear[self.channel_dim, others], linear[others, self.channel_dim]], 0):
                raise InputError(
                    "The layer's transform mixes its channel axis with space. If that axis is depth, say so under Axes."
                )

    @property
    def pixel_dims(self) -> list[int]:
        """The source layer's dimensions but its channel."""
        return [dim for dim in range(len(self.transform["scale"])) if dim != self.channel_dim]

    def pixel_transform(self) -> dict[str, Any]:
        """Return the transform without the channel dimension."""
        return select_dims(self.transform, self.pixel_dims)

    def conversion(self, units: Sequence[Any]) -> np.ndarray:
        """Return the factor from each of another layer's units to the image's, as napari applies it on screen."""
        factors = np.ones(len(units))
        pairs = zip(reversed(units), reversed(self.transform["units"]), strict=False)
        for place, (own, wanted) in enumerate(pairs, 1):
            if own.is_compatible_with(wanted):
                factors[-place] = (1 * own).to(wanted).magnitude
        return factors

    def indices_of(self, places: np.ndarray) -> np.ndarray:
        """Return the indices of the image's pixels, unrounded, at rows of world coordinates."""
        to_pixels, n_dims = np.linalg.inv(world_matrix(self.transform)), len(self.transform["scale"])
        places = np.pad(places, ((0, 0), (max(0, n_dims - places.shape[1]), 0)))[:, -n_dims:]
        return np.asarray((places @ to_pixels[:-1, :-1].T + to_pixels[:-1, -1])[:, self.pixel_dims])

    def shifted(self, start: Sequence[int]) -> "Placement":
        """Return the placement of a part of the image that begins at these indices of its pixels."""
        indices = np.zeros(len(self.transform["scale"]))
        indices[self.pixel_dims] = start
        return replace(self, transform={**self.transform, "translate": list(_physical(self.transform)(indices))})

    def layer_options(self, *, stacked: str | None = None) -> dict[str, Any]:
        """Return the arguments that put `layer_data` on the source; ``stacked`` names an extra first axis."""
        options = self.pixel_transform() if self.channel_dim == 0 else self.transform
        options = select_dims(options, list(range(len(options["scale"]))))  # A copy, never shared between layers.
        if stacked is not None:
            for key, value in (("scale", 1), ("translate", 0), ("units", "pixel"), ("axis_labels", stacked)):
                options[key] = [value, *options[key]]
            for key in ("rotate", "shear", "affine"):
                options[key] = np.pad(options[key], (1, 0))
                options[key][0, 0] = 1
        return options

    def layer_data(self, array: Any) -> Any:
        """Return ``array``, or each of a list of levels, with the layer's dimensions. Painting writes through."""
        if isinstance(array, list):
            return [self.layer_data(level) for level in array]
        if not self.channel_dim:
            return array
        axis = array.ndim - (len(self.pixel_dims) - self.channel_dim)
        shape = (*array.shape[:axis], self.n_channels, *array.shape[axis:])
        if isinstance(array, np.ndarray):
            return np.lib.stride_tricks.as_strided(array, shape, (*array.strides[:axis], 0, *array.strides[axis:]))
        return np.broadcast_to(np.expand_dims(array, axis), shape)

    def pixels(self, data: Any) -> Any:
        """Undo `layer_data`."""
        return data[(slice(None),) * self.channel_dim + (0,)] if self.channel_dim else data
