"""A batch's tables of objects: every object, counts by image and by well, and the rates of their labels."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from napari_flock.annotation.exchange.exporting import NO_MATCH
from napari_flock.annotation.folder.patterns import path_fields
from napari_flock.errors import InputError
from napari_flock.workflows.batch.deriving import derived_name
from napari_flock.workflows.outputs.extras import OBJECTS
from napari_flock.workflows.outputs.receipts import Receipt, Receipts
from napari_flock.workflows.single import without_float_noise

EVERY_OBJECT, COUNTS, GROUP_COUNTS, RATES = TABLES = ("objects.csv", "counts.csv", "counts_by_group.csv", "rates.csv")
LABEL = "label"
"""The column of an object's labels. Each label also has a column ``label: NAME`` of yes, no or nothing."""

_OWN_COLUMNS = (
    "image",
    "images",
    "name",
    "object",
    "objects",
    "frame",
    "yes",
    "undecided",
    "rate",
    "x",
    "y",
    "z",
    LABEL,
)


def groups_of(paths: Sequence[Path], pattern: str) -> pd.DataFrame:
    """Return the fields of a pattern for each image. A template is laid on the end of the path, and else below it."""
    depth = pattern.replace("\\", "/").strip("/ ").count("/") + 1
    try:
        if "{" not in pattern or "(?P<" in pattern:
            raise InputError("It is no template.")
        fields = path_fields(["/".join(path.parts[-depth:]) for path in paths], pattern)
    except InputError:
        top = Path(os.path.commonpath([path.parent for path in paths]))
        fields = path_fields([path.relative_to(top).as_posix() for path in paths], pattern)
    fields = fields.fillna(NO_MATCH).replace("", ".")
    return fields.rename(columns=lambda name: f"{name}_in_path" if name in _OWN_COLUMNS else name)


def object_tables(
    receipts: Receipts, counted: Sequence[Receipt], earlier: Mapping[str, Receipt], by: str | None
) -> dict[str, pd.DataFrame]:
    """Return the tables by their files' names; none if no image has objects. ``earlier`` are all the receipts."""
    pairs = [(each, earlier[name]) for each in counted if (name := derived_name(each, OBJECTS)) in earlier]
    if not pairs:
        return {}
    images = pd.DataFrame({"image": [each.facts["image"] for each, _ in pairs]})
    fields = groups_of([Path(each.facts["origin"]) for each, _ in pairs], by) if by else images[[]]
    images = images.join(fields).assign(name=[made.facts["name"] for _, made in pairs])
    parts = {each.facts["image"]: pd.read_parquet(receipts.object_table(made.name)) for each, made in pairs}
    objects = images.merge(pd.concat(parts, names=["image"]).reset_index(level=0), on="image")

    # An image or a frame without objects has a row too.
    frames = ["frame"] if "frame" in objects else []
    if frames:
        objects["frame"] = objects["frame"].fillna(0).astype(int)
        lists = [sorted({row.get("frame", 0) for row in each.facts["rows"]}) for each, _ in pairs]
        images = images.assign(frame=lists).explode("frame").astype({"frame": int})
    tables = {EVERY_OBJECT: objects.round(6), COUNTS: _counts(images, objects, ["image", *frames])}
    flags = {each.facts["image"]: (each.facts["poor_fit"], each.facts["edited"]) for each, _ in pairs}
    tables[COUNTS][["poor_fit", "edited"]] = [flags[name] for name in tables[COUNTS]["image"]]
    keys = [*(fields if by else ["image"]), *frames]
    groups = images.groupby(keys, as_index=False).agg(images=("name", "size"))
    if by:
        tables[GROUP_COUNTS] = _counts(groups, objects, keys)
        tables[GROUP_COUNTS].insert(len(keys) + 2, "objects_per_image", tables[GROUP_COUNTS].eval("objects / images"))
    if labels := [column for column in objects if column.startswith(f"{LABEL}: ")]:
        tables[RATES] = pd.concat([_rates(groups, objects, keys, column) for column in labels], ignore_index=True)
    return {name: table if name == EVERY_OBJECT else without_float_noise(table) for name, table in tables.items()}


def _counts(rows: pd.DataFrame, objects: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    sizes = [name for name in objects if name.startswith(("area_", "volume_"))] or ["pixels"]
    sums = {f"{word}_{size}": (size, how) for size in sizes for word, how in (("total", "sum"), ("median", "median"))}
    counts = rows.merge(objects.groupby(keys, as_index=False).agg(objects=("object", "size"), **sums), "left", keys)
    for size in sizes:  # An image whose pixels have no size has no total, unless it has no objects.
        total = counts[f"total_{size}"]
        counts[f"total_{size}"] = total.where(counts[f"median_{size}"].notna()).where(counts["objects"].notna(), 0)
    return counts.fillna({"objects": 0}).astype({"objects": int})


def _rates(groups: pd.DataFrame, objects: pd.DataFrame, keys: list[str], column: str) -> pd.DataFrame:
    """Return each group's share of objects with a label, where none of them is undecided."""
    answers = objects[keys].assign(
        objects=1, yes=objects[column].eq("yes"), undecided=~objects[column].isin(["yes", "no"])
    )
    rates = groups.assign(**{LABEL: column.removeprefix(f"{LABEL}: ")})
    rates = rates.merge(answers.groupby(keys, as_index=False).sum(), "left", keys).fillna(0)
    rates = rates.astype(dict.fromkeys(("objects", "yes", "undecided"), int))
    return rates.assign(rate=np.where(rates["undecided"] == 0, rates["yes"] / rates["objects"], np.nan))
