"""Counting the pixels of each pair of classes in two maps, and saying which class of one is which of the other."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from napari_flock.analysis.class_map import ClassMap, pixel_sizes, windows
from napari_flock.errors import InputError
from napari_flock.execution import Job
from napari_flock.io.image.record import ImageRecord, Window, load
from napari_flock.io.labels.renumbering import codes_by_name

MOST_CLASSES = 255
MATCHES = ("auto", "name", "code", "overlap")


def crossed(first: ImageRecord, second: ImageRecord, skipped: Any, job: Job) -> pd.DataFrame:
    """Return a row for each pair of labels that occurs: ``first``, ``second``, ``skipped``, ``pixels`` and ``size``.

    ``skipped`` is an array that is not 0 at the pixels to count apart, or None.
    """
    parts, seen = [], (set[int](), set[int]())
    for part in job.map(partial(_block_pairs, first, second, skipped), windows(first), "Comparing"):
        parts.append(part)
        for codes, column in zip(seen, part[:, :2].T, strict=True):
            codes.update(column.tolist())
            _check_count(len(codes - {0}))
    rows = pd.DataFrame(np.concatenate(parts), columns=["first", "second", "skipped", "pixels", "size"])
    rows = rows.astype({"first": int, "second": int, "skipped": bool, "pixels": int})
    return rows.groupby(["first", "second", "skipped"], as_index=False).sum()


def _check_count(count: int) -> None:
    if count > MOST_CLASSES:
        raise InputError(
            f"One of the maps has more than {MOST_CLASSES} different values, so it is an image or numbered objects. "
            "Give labels in which each value is a class."
        )


def _block_pairs(first: ImageRecord, second: ImageRecord, skipped: Any, window: Window) -> np.ndarray:
    (own_codes, own), (other_codes, other) = (_ranked(load(each.data[window])) for each in (first, second))
    keys = (own.astype(np.intp) * len(other_codes) + other) * 2
    if skipped is not None:
        keys += load(skipped[window]).ravel() != 0
    counts, sizes = np.bincount(keys), pixel_sizes(first, window)
    sizes = np.bincount(keys, sizes.ravel()) if isinstance(sizes, np.ndarray) else counts * sizes
    (at,) = np.nonzero(counts)
    rows, columns = np.divmod(at // 2, len(other_codes))
    return np.column_stack([own_codes[rows], other_codes[columns], at % 2, counts[at], sizes[at]])


def _ranked(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return some codes, and each pixel's place among them, flat."""
    if (highest := int(labels.max())) <= MOST_CLASSES:
        return np.arange(highest + 1), labels.ravel().astype(np.uint8, copy=False)
    places, codes = pd.factorize(labels.ravel())
    _check_count(int(np.count_nonzero(codes)))
    return codes, places


def places_in(labels: np.ndarray, codes: list[int]) -> np.ndarray:
    """Return each label's place in ``codes``, which are sorted and hold them all."""
    return np.asarray(np.searchsorted(codes, labels))


@dataclass(frozen=True)
class Matching:
    """For each class of one map, the class of another that it stands for, if any; and how that was decided."""

    pairs: dict[int, int]
    basis: str
    note: str


def matching(own: ClassMap, other: ClassMap, overlaps: pd.DataFrame, match: str, *, by_overlap: bool) -> Matching:
    """Match classes. ``overlaps`` has the pixels that the classes of ``own``, its rows, share with those of ``other``.

    With "auto", names go first. Classes without a namesake go by overlap if ``by_overlap``, and else by code.
    """
    if match not in MATCHES:
        raise InputError(f"match is {match!r}; choose from {', '.join(MATCHES)}.")
    codes, wanted = overlaps.index.tolist(), overlaps.columns.tolist()
    names, theirs = own.given_names, codes_by_name(other.names)
    named = {code: theirs[name] for code, name in names.items() if name in theirs and match in ("auto", "name")}
    if match == "name" and not named:
        raise InputError("The two maps have no class name in common. Name the classes alike, or match them by code.")
    # Where names are in use on both sides, a named class without a namesake is another class.
    rest = [code for code in codes if code not in named and not (named and code in names) and match != "name"]
    if not rest:
        return Matching(named, "name", "Classes are matched by name.")
    lead, basis = ("Named classes are matched by name, and the others", "name and ") if named else ("Classes", "")
    lead += "" if named else " are matched"
    if match == "overlap" or (match == "auto" and (by_overlap or not set(codes) & set(wanted))):
        pairs = _by_overlap(overlaps.loc[rest], set(named.values()))
        listed = "; ".join(f"{own.name(code)} is {other.name(pair)}" for code, pair in pairs.items())
        return Matching(named | pairs, f"{basis}overlap", f"{lead} by overlap: {listed}.")
    pairs = {code: code for code in rest if code not in named.values()}
    note = f"{lead} by code."
    if match == "auto" and not named and _shared(overlaps, _by_overlap(overlaps, set())) > 2 * _shared(overlaps, pairs):
        note += " Matched by overlap, over twice as many pixels would agree: check that a code means the same in both."
    return Matching(named | pairs, f"{basis}code", note)


def _shared(overlaps: pd.DataFrame, pairs: dict[int, int]) -> int:
    return sum(int(overlaps.loc[code].get(pair, 0)) for code, pair in pairs.items())


def _by_overlap(overlaps: pd.DataFrame, taken: set[int]) -> dict[int, int]:
    """Pair classes one to one for the highest sum of Dice. Any left over goes to the class that it overlaps most.

    Where there is only one class to go to, that would make every pixel right, so the others stay unmatched.
    """
    from scipy.optimize import linear_sum_assignment

    shared = overlaps.to_numpy()
    dice = shared / (shared.sum(axis=0) + shared.sum(axis=1, keepdims=True)).clip(1)
    dice[:, overlaps.columns.isin(taken)] = 0
    best, is_matched = shared.argmax(axis=1), shared.any(axis=1) & (shared.shape[1] > 1)
    for row, column in zip(*linear_sum_assignment(-dice), strict=True):
        if dice[row, column]:
            best[row], is_matched[row] = column, True
    return {int(overlaps.index[row]): int(overlaps.columns[best[row]]) for row in np.flatnonzero(is_matched)}


def overlaps_of(pairs: pd.DataFrame, rows: str, columns: str) -> pd.DataFrame:
    """Return the pixels of some rows of `crossed` as a matrix."""
    return pairs.pivot_table("pixels", rows, columns, "sum", fill_value=0)
