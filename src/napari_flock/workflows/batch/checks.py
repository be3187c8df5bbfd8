"""Quality control of a batch: which images a person should look at, and why. It needs only their receipts."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from statistics import median_low
from typing import Any

import numpy as np

from napari_flock.pixels.match.misfit import NEXT_TO_NONE
from napari_flock.workflows.outputs.class_tables import VOLUMES

_LEAST_COHORT = 3  # Of two images that differ, neither is the odd one.
_FAR = 3.5  # Robust standard deviations, past which one normal value in 2,000 lies.
_NEVER_FAR = 2  # Usual spreads, so that a cohort of near copies has no outliers.
_WEIGHT_OF_USUAL = 4  # In images. A few cannot show their own spread, and many outweigh the usual one.
# Usual standard deviations among sound images.
_SIZE_SPREAD = 0.1  # Of the logarithm: adult brains vary by a tenth.
_BRIGHT_SPREAD = 0.025  # T1 brains of five sources have 0.33 to 0.40, and a FLAIR 0.51.
_TISSUE_SPREAD, _COVER_SPREAD = 0.08, 0.12  # Of the arcsine of a share's root, in bodies and in other images.
_ALWAYS_FAR = 1.7  # Times the median in mL, however many errors widen the spread. A head is two brains or more.
_FLATTER = 2  # Whole brains are within a fifth of each other, and with a third cut off are 2.5 to 4 times as flat.
_MOST_FILLED = 0.9  # Of its grid, by a body. A stack that is classified from edge to edge has no outline.
_RARER = 20  # Where other classes are that rare throughout, as spots are, the image has this many times fewer.
_ONE_CLASS = "It is labelled as one class"

Findings = Iterator[tuple[int, str]]


@dataclass(frozen=True)
class _Image:
    """What is compared of an image. Sizes are those of an average frame."""

    position: int
    names: dict[int, str]
    shares: dict[int, float]
    size: float
    unit: str
    is_volume: bool
    fits_poorly: bool
    build: dict[str, Any]

    @classmethod
    def of(cls, position: int, facts: dict[str, Any]) -> "_Image":
        rows = facts["rows"]
        column = next((name for name in rows[0] if name.startswith(("area_", "volume_"))), "pixels")
        pixels: dict[int, int] = defaultdict(int)
        for row in rows:
            pixels[row["class"]] += row["pixels"]
        return cls(
            position,
            {row["class"]: row["name"] for row in rows},
            {number: count / max(sum(pixels.values()), 1) for number, count in pixels.items()},
            sum(row[column] for row in rows) * len(pixels) / len(rows),
            column.partition("_")[2] or "voxels",
            facts["table"] == VOLUMES,
            facts["poor_fit"],
            facts.get("build", {}),
        )

    @property
    def rest(self) -> float:
        """The share of all classes but the largest."""
        return 1 - max(self.shares.values()) if self.size else 0.0


def reasons_to_look(receipts: Sequence[dict[str, Any]], *, shared: bool) -> list[str]:
    """Return for each image's facts what is amiss and what to do, or "". ``shared`` classes mean the same in all."""
    reasons: list[list[str]] = [[] for _ in receipts]
    differences: dict[int, str] = {}
    for cohort in _grouped([_Image.of(*each) for each in enumerate(receipts)], lambda each: each.is_volume):
        are_bodies = median_low(each.build.get("filled", 1) for each in cohort) < _MOST_FILLED
        bodies = [each for each in cohort if are_bodies and each.size]
        for position, reason in (
            *_one_class(cohort),
            *_cut_off(bodies),
            *_other_size(bodies),
            *_other_contrast(bodies),
        ):
            reasons[position].append(reason)
        # Classes that were found apart are numbered by brightness, which orders the tissues of bodies alike.
        for alike in [cohort] if shared else _grouped(bodies, lambda each: len(each.shares)):
            differences.update(_other_shares(alike, _TISSUE_SPREAD if are_bodies else _COVER_SPREAD))
    for position, (facts, found) in enumerate(zip(receipts, reasons, strict=True)):
        if facts["poor_fit"] and not any(reason.startswith(_ONE_CLASS) for reason in found):
            found.append(facts.get("fit_problem") or "The model suits it poorly. Check its contrast and its mask.")
        if not found and position in differences:  # After a gross error, other shares are no news.
            found.append(differences[position])
    return [" ".join(found) for found in reasons]


def _grouped(images: Sequence[_Image], key: Callable[[_Image], Hashable]) -> list[list[_Image]]:
    groups = defaultdict(list)
    for image in images:
        groups[key(image)].append(image)
    return list(groups.values())


def _deviations(values: Any, usual_spread: float, most: float = np.inf) -> np.ndarray:
    """Return how far each row lies from the median of its column, signed, where beyond 1 is far."""
    values = np.asarray(values, float)
    if len(values) < _LEAST_COHORT:
        return np.zeros_like(values)
    off = values - np.median(values, axis=0)
    own_spread, weight = 1.4826 * np.median(np.abs(off), axis=0), len(values) - _LEAST_COHORT
    spread = np.sqrt((weight * own_spread**2 + _WEIGHT_OF_USUAL * usual_spread**2) / (weight + _WEIGHT_OF_USUAL))
    return np.asarray(off / np.clip(_FAR * spread, _NEVER_FAR * usual_spread, most))


def _one_class(cohort: Sequence[_Image]) -> Findings:
    usual = float(np.median([each.rest for each in cohort]))
    for image in cohort:
        if not image.size:
            yield image.position, "None of it has a class. Check its label file."
        elif image.rest <= min(NEXT_TO_NONE, usual / _RARER):
            advice = "That is right if it is empty or of one cover; if not, check its exposure and its mask."
            yield image.position, f"{_ONE_CLASS}, or nearly. {advice}"


def _cut_off(bodies: Sequence[_Image]) -> Findings:
    known = [each for each in bodies if each.build]
    usual = median_low(each.build["flat"] for each in known) if known else 0
    for image in known:
        # What fills its grid is flat for want of a mask, and is too large.
        if image.build["flat"] > _FLATTER * usual and image.build["filled"] < _MOST_FILLED:
            advice = "Check its field of view and its mask: its volumes may be too small."
            yield image.position, f"It ends in a flat face that the others lack, as if part were cut off. {advice}"


def _other_size(bodies: Sequence[_Image]) -> Findings:
    for alike in _grouped(bodies, lambda each: each.unit):
        sizes = [each.size for each in alike]
        most = np.log(_ALWAYS_FAR) if alike[0].unit == "mL" else np.inf
        for image, off in zip(alike, _deviations(np.log(sizes), _SIZE_SPREAD, most), strict=True):
            if abs(off) > 1:
                cause = "is skull-stripped or masked as the others are" if off > 0 else "and its mask are whole"
                told = f"It measures {_amount(image.size)} {image.unit} in all, and the median is"
                advice = f"Check that it {cause}, and its voxel size; if both are right, the difference is real."
                yield image.position, f"{told} {_amount(float(np.median(sizes)))}. {advice}"


def _other_contrast(bodies: Sequence[_Image]) -> Findings:
    for alike in _grouped([each for each in bodies if "bright" in each.build], lambda each: len(each.build["bright"])):
        for image, off in zip(
            alike, _deviations([each.build["bright"] for each in alike], _BRIGHT_SPREAD), strict=True
        ):
            if np.abs(off).max() > 1 and not image.fits_poorly:  # The fit's own reason says as much.
                advice = "Check that it is the same sequence (T1 and not FLAIR, say), and is stripped as they are."
                yield image.position, f"Its bright parts lie elsewhere than in the others. {advice}"


def _other_shares(cohort: Sequence[_Image], usual_spread: float) -> Findings:
    numbers = sorted({number for each in cohort for number in each.shares})
    shares = np.array([[each.shares.get(number, 0) for number in numbers] for each in cohort])
    offs, usual = np.abs(_deviations(np.arcsin(np.sqrt(shares)), usual_spread)), np.median(shares, axis=0)
    for image, own, off in zip(cohort, shares, offs, strict=True):
        if off[at := off.argmax()] > 1:
            name = image.names.get(numbers[at], f"Class {numbers[at]}")
            advice = "Look at its overlay: if the classes follow the image, the difference is real."
            yield image.position, f"The share of {name} is {own[at]:.0%}, and the median is {usual[at]:.0%}. {advice}"


def _amount(size: float) -> str:
    return f"{size:,.0f}" if size >= 100 else f"{size:.3g}"
