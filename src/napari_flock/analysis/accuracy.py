"""How right a map is, against a reference."""

import threading
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd

from napari_flock.analysis.class_map import ClassMap, as_class_map, held_if_small
from napari_flock.analysis.crossing import crossed, matching, overlaps_of, places_in
from napari_flock.errors import InputError
from napari_flock.execution import Job, Progress
from napari_flock.io.image.lazy import Derived, LazyArray
from napari_flock.io.image.record import Window, load
from napari_flock.io.labels.label_reading import BEYOND, COVERED, GAP

_SPARE_COLORS = ("#ffffff", "#ffb3c6", "#b3ffe0", "#d9c2ff", "#fff3b0", "#9e9e9e")
_MOST_UNNAMED_CLASSES = 64  # The most that a model has. Beside a map of far fewer, more are numbered objects.


@dataclass(frozen=True, eq=False)
class Assessment:
    """The accuracy of a map.

    Attributes
    ----------
    confusion : DataFrame
        Pixels, with a row for each class in the reference and a column for each as it was mapped, by class number.
    names : dict of int to str
        The name of each of those classes.
    matches : dict of int to int
        For each class of the map, the class that it was scored as.
    matched_by : str
        "name", "code" or "overlap", or "name and" one of the others.
    notes : tuple of str
        How classes were matched and which pixels were left out, in plain sentences.
    """

    confusion: pd.DataFrame
    names: dict[int, str]
    matches: dict[int, int]
    matched_by: str
    notes: tuple[str, ...]
    _wrong: ClassMap

    def __repr__(self) -> str:
        return f"Assessment(overall={self.overall:.4f}, pixels={self.pixels}, matched_by={self.matched_by!r})"

    @property
    def pixels(self) -> int:
        """The number of pixels that were scored."""
        return int(self.confusion.to_numpy().sum())

    @property
    def overall(self) -> float:
        """The share of them that are right."""
        return float(np.trace(self.confusion) / self.pixels)

    @property
    def kappa(self) -> float:
        """Cohen's kappa; NaN if both maps have one and the same class."""
        shares = self.confusion.to_numpy() / self.pixels
        chance = float(shares.sum(axis=0) @ shares.sum(axis=1))
        return (self.overall - chance) / (1 - chance) if chance < 1 else np.nan

    @property
    def table(self) -> pd.DataFrame:
        """A row for each class: precision (user's accuracy), recall (producer's accuracy), Dice (F1) and IoU.

        A share of no pixels is NaN.
        """
        counts = self.confusion.to_numpy()
        right, true, mapped = pd.Series(counts.diagonal()), counts.sum(axis=1), counts.sum(axis=0)
        return pd.DataFrame(
            {
                "class": list(self.names),
                "name": list(self.names.values()),
                "reference_pixels": true,
                "mapped_pixels": mapped,
                "precision": right / mapped,
                "users_accuracy": right / mapped,
                "recall": right / true,
                "producers_accuracy": right / true,
                "dice": 2 * right / (true + mapped),
                "iou": right / (true + mapped - right),
            }
        )

    @property
    def full_table(self) -> pd.DataFrame:
        """All of it in one table: `table`, the overall figures, and each class's row of the confusion matrix."""
        table = self.table.assign(overall_accuracy=self.overall, kappa=self.kappa, matched_by=self.matched_by)
        columns = [f"mapped_as_{code}_{name}" for code, name in self.names.items()]
        return table.join(pd.DataFrame(self.confusion.to_numpy(), columns=columns))

    @cached_property
    def disagreement(self) -> ClassMap:
        """The pixels that are wrong, each with the class that the reference gives it; 0 elsewhere."""
        return self._wrong.with_labels(held_if_small(self._wrong.record.data))

    def summary(self) -> str:
        """Return the overall figures and the notes as plain text."""
        figures = f"Overall accuracy {self.overall:.1%} (kappa {self.kappa:.3f}) on {self.pixels:,} pixels."
        return " ".join([figures, *self.notes])


def assess(
    labels: Any,
    reference: Any,
    *,
    match: str = "auto",
    field: str | None = None,
    background: bool | None = None,
    examples: Any = None,
    progress: Progress | None = None,
    cancel: threading.Event | None = None,
    scheduler: Any = None,
) -> Assessment:
    """Compare labels with a reference, over the pixels that have a class in both.

    Parameters
    ----------
    labels : Classification, array, LabelImage or path
    reference : array, LabelImage or path
        0 is unknown. A file may be on another grid, or hold polygons or points.
    match : {"auto", "name", "code", "overlap"}
        Which class is which. Auto goes by name, and then by code; but classes that were found go by overlap.
    field : str, optional
        The field of a file of shapes that has their class.
    background : bool, optional
        Whether 0 is a class, as around lesions. By default it is where the reference is a raster of one class.
    examples : array, LabelImage or path, optional
        The pixels that taught the model, which are not scored. A result and its label file know their own.
    progress, cancel, scheduler
        As for `classify`.
    """
    own, job = as_class_map(labels).by_name(), Job(progress, cancel, scheduler)
    truth = as_class_map(reference, own, field=field).by_name()
    taught = own.taught if examples is None else as_class_map(examples, own, field=field).record.data
    pairs = crossed(own.record, truth.record, taught, job)
    codes, other_codes = (sorted({0, *pairs[side]}) for side in ("first", "second"))
    notes = [*own.notes, *truth.notes]
    if len(other_codes) - 1 > max(_MOST_UNNAMED_CLASSES, 4 * len(codes)) and not truth.given_names:
        raise InputError(
            f"The reference has {len(other_codes) - 1} different values and the labels {len(codes) - 1}, so it holds "
            "numbered objects. Give the objects of one class the same number."
        )
    if background is None and len(other_codes) == 2:
        background = not truth.is_drawn
        notes.append(
            "The reference has one class, so its other pixels are scored as background."
            if background
            else "The reference has one class, so only recall is measured, unless the rest is taken as background."
        )
    has_both = (pairs["first"] > 0) & (pairs["second"] > 0)
    counts = pairs[has_both | bool(background)]
    n_taught = counts.loc[counts["skipped"], "pixels"].sum()
    # In a scene that has several classes, 0 is cloud or no data.
    is_clouded = own.record.geometry.map is not None and len(codes) > 2 and not pairs["first"].all()
    if background and (unknown := [*_unknown(own, job, always=is_clouded), *_unknown(truth, job)]):
        taught = Derived(own.record.shape, partial(_any_of, unknown if taught is None else [taught, *unknown]))
        counts = crossed(own.record, truth.record, taught, job)
        if count := counts.loc[counts["skipped"], "pixels"].sum() - n_taught:
            notes.append(f"{count:,} pixels for which the labels or the reference have no data are left out.")
    if (scored := counts[~counts["skipped"]]).empty or len(other_codes) == 1:
        raise InputError(_nothing_to_score(pairs, has_both))

    are_found = own.found_by != truth.found_by or (own.found_by is None and own.seem_found and examples is None)
    is_one_of_many = bool(background) and len(other_codes) == 2 < len(codes)
    overlaps = overlaps_of(scored[scored["first"] > 0], "first", "second")
    overlaps = overlaps.reindex(columns=other_codes, fill_value=0) if background else overlaps
    matched = matching(own, truth, overlaps, match, by_overlap=are_found or is_one_of_many)
    to, names = {0: 0} | matched.pairs, {code: truth.name(code) for code in other_codes}
    for code in overlaps.index:
        if code not in to:  # The reference does not have this class.
            to[code] = 0 if background else max(*codes, *other_codes, *truth.names, *to.values()) + 1
        is_alone = to[code] > 0 and list(to.values()).count(to[code]) == 1
        if to[code] not in names or (is_alone and code in own.given_names and to[code] not in truth.given_names):
            names[to[code]] = truth.names[to[code]] if to[code] in truth.given_names else own.name(code)
    scored = scored.assign(first=scored["first"].map(to))
    classes = sorted({*scored["first"], *scored["second"]})
    confusion = overlaps_of(scored, "second", "first").reindex(index=classes, columns=classes, fill_value=0)

    notes.append(matched.note)
    if "overlap" in matched.basis:
        notes.append("That uses the reference, so the score is somewhat optimistic.")
    if n_taught:
        notes.append(f"{n_taught:,} pixels that taught the model are left out.")
    if not background and (count := pairs.query("first == 0 and second > 0 and not skipped")["pixels"].sum()):
        share = np.trace(confusion) / (scored["pixels"].sum() + count)
        notes.append(
            f"{count:,} reference pixels have no label and are left out; as errors they would give {share:.1%}."
        )
    return Assessment(
        confusion.rename_axis(index="reference", columns="mapped"),
        {code: names[code] for code in classes},
        {code: to[code] for code in overlaps.index},
        matched.basis,
        tuple(notes),
        _disagreement(replace(own, taught=taught), truth, codes, other_codes, to, bool(background)),
    )


def _unknown(classes: ClassMap, job: Job, *, always: bool = False) -> list[Derived]:
    """Return the pixels whose 0 is no background, if there are any: gaps, and those beyond a raster's edge.

    A raster with only marks and gaps has gaps for its background.
    """
    kinds = {BEYOND, GAP, COVERED} if always else set()
    if not always and isinstance(classes.coverage, LazyArray):  # Any other is all covered.
        pairs = crossed(classes.record, replace(classes.record, data=classes.coverage), None, job)
        seen = set(pairs.loc[pairs["first"] == 0, "second"])
        kinds = seen - {COVERED if COVERED in seen else GAP}
    return [Derived(classes.record.shape, partial(_zeros_of, classes, sorted(kinds)))] if kinds else []


def _zeros_of(classes: ClassMap, kinds: list[int], window: Window) -> np.ndarray:
    is_zero = load(classes.labels[window]) == 0
    return np.asarray(is_zero if COVERED in kinds else is_zero & np.isin(load(classes.coverage[window]), kinds))


def _any_of(arrays: list[Any], window: Window) -> np.ndarray:
    return np.asarray(np.logical_or.reduce([load(each[window]) for each in arrays]))


def _nothing_to_score(pairs: pd.DataFrame, has_both: pd.Series) -> str:
    if not pairs["second"].any():
        return "The reference has no class anywhere on this image: it is all 0, which stands for unknown."
    if not has_both.any():
        return "The reference does not overlap the labels: it lies only on pixels that have no class."
    return "Every pixel of the reference taught the model. Give a reference that was not used as examples."


def _disagreement(
    own: ClassMap, truth: ClassMap, codes: list[int], other_codes: list[int], to: dict[int, int], background: bool
) -> ClassMap:
    shown = np.array([(other_codes[-1] + 1) * background, *other_codes[1:]])
    lookup = np.not_equal.outer([to.get(code, -1) for code in codes], other_codes) * shown
    lookup[0] *= background
    lookup = lookup.astype(np.min_scalar_type(shown.max()))
    wrong = Derived(own.record.shape, partial(_wrong, own, truth, codes, other_codes, lookup), lookup.dtype)
    names = {int(value): truth.name(code) for value, code in zip(shown, other_codes, strict=True) if value}
    record = replace(own.record, data=wrong, levels=(), sources=[*own.record.sources, *truth.record.sources])
    # A class has the colour of its counterpart in the map, or else a pale one.
    ours = {to[code]: color for code, color in reversed(own.colors.items()) if code in to}
    spare = cycle(_SPARE_COLORS)
    colors = {
        int(value): ours.get(code) or next(spare) for value, code in zip(shown, other_codes, strict=True) if value
    }
    return ClassMap(record, {code: f"Should be {name}" for code, name in names.items()}, colors if own.colors else {})


def _wrong(
    own: ClassMap, truth: ClassMap, codes: list[int], other_codes: list[int], lookup: np.ndarray, window: Window
) -> np.ndarray:
    wrong = lookup[places_in(load(own.labels[window]), codes), places_in(load(truth.labels[window]), other_codes)]
    return np.asarray(wrong if own.taught is None else wrong * (load(own.taught[window]) == 0))
