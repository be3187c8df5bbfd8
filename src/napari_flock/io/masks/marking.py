"""Which pixels of a raster its values mark, on the raster's own grid."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from napari_flock.errors import InputError
from napari_flock.io.bands import quality
from napari_flock.io.image.channels import picked
from napari_flock.io.image.lazy import BLOCK, LazyArray, Window
from napari_flock.io.image.record import ImageRecord

UNMARKED, MARKED, NO_DATA, BEYOND = range(4)
"""What a mask says of a pixel. `BEYOND` is for one that it does not reach."""

Test = Callable[[np.ndarray], np.ndarray]

# A label that went through a scale factor and was then saved as a float is off by up to half a step of that scale.
# This covers labels up to 1,300 in 16 bits, and is far below the gap between two labels.
_FLOAT_DRIFT = 0.01
_MOST_COMPARED = 32  # Each value costs a pass over the pixels, so a long list is left to `np.isin`.


class Marks(LazyArray):
    """`MARKED` where ``test`` holds for any channel's stored value, else `UNMARKED` or `NO_DATA`."""

    def __init__(self, mask: ImageRecord, test: Test) -> None:
        super().__init__(mask.shape, np.uint8)
        self._mask, self._test = mask, test

    def fill(self, window: Window, out: np.ndarray) -> None:
        """Work out a window into ``out``."""
        stored, known = self._mask.read(window)
        with np.errstate(invalid="ignore"):  # NaN has no whole number, and is no data anyway.
            out[...] = self._test(stored).any(axis=0)
        if known is not None:
            out[~known] = NO_DATA


def equal_to(mask: ImageRecord, values: Sequence[float]) -> Test:
    """Return the test for stored values that stand for one of ``values``, as nearly as the file can say them."""
    scale, offset = (mask.value_scale or (1.0,))[0] or 1.0, (mask.value_offset or (0.0,))[0]
    wanted, is_stepped = np.array(values, float), np.dtype(mask.data.dtype).kind != "f"
    if is_stepped and not (scale % 1 or offset % 1):
        return partial(is_among, [int(value) for value in (wanted - offset) / scale if value % 1 == 0])
    is_label = (wanted % 1 == 0) & (wanted != 0)
    slack = np.where(is_label, _FLOAT_DRIFT, 1e-6 * np.maximum(np.abs(wanted), abs(offset)))
    if is_stepped:  # Half a step of the file's scale, but never as far as the next label.
        slack = np.maximum(slack, min(abs(scale), 0.99) * 0.501)
    return partial(_is_near, (wanted - offset) / scale, slack / abs(scale))


def not_zero(mask: ImageRecord) -> Test:
    """Return the test for stored values that do not stand for 0."""
    return partial(_fails, equal_to(mask, [0]))


def is_among(wanted: Sequence[int], stored: np.ndarray) -> np.ndarray:
    """Do as ``np.isin``, which would first make a copy in 64 bits."""
    if len(wanted) > _MOST_COMPARED:
        return np.isin(stored, wanted)
    found = np.zeros(stored.shape, bool)
    for value in wanted:
        found |= stored == value
    return found


def _is_near(wanted: np.ndarray, slack: np.ndarray, stored: np.ndarray) -> np.ndarray:
    found = np.zeros(stored.shape, bool)
    for value, gap in zip(wanted, slack, strict=True):
        found |= (stored >= value - gap) & (stored <= value + gap)
    return found


def _fails(test: Test, stored: np.ndarray) -> np.ndarray:
    return ~test(stored)


def with_answers(mask: ImageRecord, values: Sequence[float]) -> ImageRecord:
    """Return the mask without a nodata tag that is one of its answers: 0, as is common, or a listed value."""
    is_answer, dtype = equal_to(mask, [0, *values]), np.dtype(mask.data.dtype)
    kind = float if dtype.kind == "f" else np.int64
    nodata = tuple(None if gap is None or is_answer(np.array([gap], kind))[0] else gap for gap in mask.nodata or ())
    return replace(mask, nodata=nodata or None)


def found(mask: ImageRecord, window: Window, tests: Sequence[Test]) -> list[bool]:
    """Tell for each test whether a pixel with data in ``window`` passes it. Reading stops once all have been passed."""
    steps = [4 * BLOCK if axis in "YX" else 8 for axis in mask.pixel_axes]
    cuts = [
        [slice(at, min(at + step, span.stop)) for at in span[::step]]
        for part, size, step in zip(window, mask.shape, steps, strict=True)
        for span in [range(size)[part]]
    ]
    passed = [False] * len(tests)
    for block in itertools.product(*cuts):
        stored, known = mask.read(block)
        stored = stored if known is None else stored[:, known]
        seen = np.unique(stored) if len(tests) > _MOST_COMPARED else stored
        passed = [before or bool(test(seen).any()) for before, test in zip(passed, tests, strict=True)]
        if all(passed):
            break
    return passed


def clouds(mask: ImageRecord, layer: str, window: Window) -> Marks | None:
    """Return what a product's cloud layer marks; None for a mask of 0 and 1 that was only named after one."""
    name = mask.path.name if mask.path else ""
    if layer == "MSK_CLASSI":
        mask = picked(mask, range(min(2, mask.n_channels)))
    elif not name.startswith("HLS."):
        is_coded = partial(_fails, equal_to(mask, [0, 1, 255]))
        if not found(mask, window, [is_coded])[0] and found(mask, window, [not_zero(mask)])[0]:
            return None
        if layer == "Fmask" and not found(mask, window, [partial(_fails, equal_to(mask, [*range(6), 255]))])[0]:
            raise InputError(
                f"{mask.path or layer} holds Fmask's classes, which programs number in two ways. List the values of "
                "cloud and shadow: 2 and 4 if 0 is clear land, or 2 and 3 if 0 is no data."
            )
    return Marks(mask, quality.code_of(layer, name).obscured)
