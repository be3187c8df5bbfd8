"""What became of each class between two dates."""

import threading
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from napari_flock.analysis.class_map import ClassMap, as_class_map, held_if_small, size_column
from napari_flock.analysis.crossing import crossed, matching, overlaps_of, places_in
from napari_flock.errors import InputError
from napari_flock.execution import Job, Progress
from napari_flock.io.image.lazy import Derived
from napari_flock.io.image.record import Window, load

UNCHANGED = 1
_GREY = "#808080"


@dataclass(frozen=True, eq=False)
class Change:
    """The change between two maps.

    Attributes
    ----------
    table : DataFrame
        A row for each pair of classes, from and to: whether that is a change, its ``code`` in the map, its pixels,
        its share of those compared, and its real size, such as ``area_ha``.
    notes : tuple of str
        How classes were matched and which pixels were left out, in plain sentences.
    """

    table: pd.DataFrame
    notes: tuple[str, ...]
    _map: ClassMap

    def __repr__(self) -> str:
        return f"Change({self.summary()!r})"

    @cached_property
    def class_map(self) -> ClassMap:
        """The change map, with the names of its codes."""
        return self._map.with_labels(held_if_small(self._map.record.data))

    @property
    def labels(self) -> Any:
        """0 where either date has no class, 1 where nothing changed, and else the ``code`` of the change."""
        return self.class_map.record.data

    def summary(self) -> str:
        """Return how much changed, and the notes, as plain text."""
        column = size_column(self._map.record) or "pixels"
        changed, whole = self.table.loc[self.table["changed"], column].sum(), self.table[column].sum()
        amounts = " of ".join(f"{each:,.{0 if column == 'pixels' else 2}f}" for each in (changed, whole))
        return " ".join([f"{amounts} {column.split('_')[-1]} changed ({changed / whole:.1%}).", *self.notes])


def change(
    before: Any,
    after: Any,
    *,
    match: str = "auto",
    progress: Progress | None = None,
    cancel: threading.Event | None = None,
    scheduler: Any = None,
) -> Change:
    """Tabulate and map what each class became, over the pixels that have a class on both dates.

    Parameters
    ----------
    before, after : Classification, array, LabelImage or path
        Best labelled by one model. The second is put on the grid of the first.
    match : {"auto", "name", "code", "overlap"}
        Which class is which. Auto goes by name, and then by code; but two results or files that each found their
        own classes go by overlap.
    progress, cancel, scheduler
        As for `classify`.
    """
    early = as_class_map(before).by_name()
    late, record = as_class_map(after, early).by_name(), early.record
    if "T" in record.axes and (frames := record.shape[record.axes.index("T")]) > 1:
        raise InputError(f"The labels have {frames} frames. Change compares two dates: give one frame of each.")
    pairs = crossed(record, late.record, None, Job(progress, cancel, scheduler))
    clear = pairs[(pairs["first"] > 0) & (pairs["second"] > 0)]
    if clear.empty:
        raise InputError("No pixel has a class on both dates, so there is nothing to compare.")
    # A file that says nothing of its classes may be a copy from another program, with the same model's numbers.
    are_apart = early.found_by != late.found_by and all(each.found_by or each.given_names for each in (early, late))
    if (
        match == "auto"
        and early.found_by is not None
        and early.found_by == late.found_by
        and not _are_named_apart(early, late)
    ):
        match = "code"
    matched = matching(late, early, overlaps_of(clear, "second", "first"), match, by_overlap=are_apart)

    codes, later_codes = sorted({0, *pairs["first"], *early.names}), sorted({0, *pairs["second"], *late.names})
    every = pd.MultiIndex.from_product([codes[1:], later_codes[1:]], names=["from", "to"])
    table = clear.set_index(["first", "second"])[["pixels", "size"]].reindex(every, fill_value=0).reset_index()
    same = matched.pairs if "code" not in matched.basis else {code: code for code in later_codes} | matched.pairs
    changed = table["to"].map(same) != table["from"]
    occurs = changed & (table["pixels"] > 0)
    table = pd.DataFrame(
        {
            "from_class": table["from"],
            "from_name": table["from"].map(early.name),
            "to_class": table["to"],
            "to_name": table["to"].map(late.name),
            "changed": changed,
            "code": np.where(changed, occurs * (UNCHANGED + occurs.cumsum()), UNCHANGED),
            "pixels": table["pixels"],
            "share_of_compared": table["pixels"] / table["pixels"].sum(),
        }
        | ({column: table["size"]} if (column := size_column(record)) else {})
    )

    notes = [*early.notes, *late.notes, matched.note]
    if "overlap" in matched.basis:
        notes.append("That assumes that most ground stayed the same. One model for both dates is more reliable.")
    if count := pairs.loc[(pairs["first"] > 0) != (pairs["second"] > 0), "pixels"].sum():
        notes.append(f"{count:,} pixels have a class on one date only, and are left out.")
    lookup = np.pad(table["code"].to_numpy().reshape(len(codes) - 1, -1), (1, 0))
    lookup = lookup.astype(np.min_scalar_type(lookup.max()))
    labels = Derived(record.shape, partial(_codes, early, late, codes, later_codes, lookup), lookup.dtype)
    names = {row["code"]: f"{row['from_name']} to {row['to_name']}" for row in table[occurs].to_dict("records")}
    record = replace(record, data=labels, levels=(), sources=[*record.sources, *late.record.sources])
    return Change(table, tuple(notes), ClassMap(record, {UNCHANGED: "Unchanged"} | names, {UNCHANGED: _GREY}))


def _are_named_apart(early: ClassMap, late: ClassMap) -> bool:
    """Tell whether a number has two names, as where each date was taught another new class."""
    return any(late.given_names.get(code, name) != name for code, name in early.given_names.items())


def _codes(
    early: ClassMap, late: ClassMap, codes: list[int], later_codes: list[int], lookup: np.ndarray, window: Window
) -> np.ndarray:
    rows = places_in(load(early.record.data[window]), codes)
    return np.asarray(lookup[rows, places_in(load(late.record.data[window]), later_codes)])
