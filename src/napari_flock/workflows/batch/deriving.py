"""Keeping the objects, maps and polygons of a batch true to its label files, also after those are corrected."""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import pandas as pd

from napari_flock.analysis.class_map import ClassMap, as_class_map, grid_of
from napari_flock.analysis.polygons import check_scene
from napari_flock.errors import FlockError, InputError, StorageError
from napari_flock.execution import Job
from napari_flock.io.atomic import replacing
from napari_flock.io.sources import side_files
from napari_flock.pixels.classification import PixelModel
from napari_flock.pixels.settings import Settings
from napari_flock.workflows.batch.fingerprints import image_of
from napari_flock.workflows.batch.recounting import labels_of
from napari_flock.workflows.batch.tasks import in_turn, side_by_side
from napari_flock.workflows.inputs.finding import Input
from napari_flock.workflows.outputs import extras
from napari_flock.workflows.outputs.class_tables import legend_of
from napari_flock.workflows.outputs.extras import ObjectRule
from napari_flock.workflows.outputs.receipts import Receipt, Receipts, digest
from napari_flock.workflows.single import classified

_OF_THE_MODEL = (extras.CONFIDENCE, extras.PROBABILITIES)
_MOST_PIXELS_SIDE_BY_SIDE = 2**25  # Larger images take turns, and their blocks are spread.


@dataclass(frozen=True)
class Wishes:
    """What a folder is to hold beside its labels. It remembers them, so that a later run keeps all up to date.

    Attributes
    ----------
    objects : ObjectRule, optional
    by : str, optional
        The path pattern by which objects are counted.
    also : tuple of str
        Of `extras.ALSO`.
    """

    objects: ObjectRule | None = None
    by: str | None = None
    also: tuple[str, ...] = ()

    @classmethod
    def remembered(cls, earlier: Mapping[str, Receipt], key: str | None) -> "Wishes":
        """Return what was last asked of a folder for the classes of ``key``."""
        stored = (each.facts for each in earlier.values() if "wishes" in each.facts and each.facts["rule"] == key)
        wishes = next(stored, {"wishes": asdict(cls())})["wishes"]
        rule = wishes["objects"] and ObjectRule(**wishes["objects"] | {"classes": tuple(wishes["objects"]["classes"])})
        return cls(rule, wishes["by"], tuple(wishes["also"]))

    def over(self, earlier: "Wishes") -> "Wishes":
        """Return these wishes, and the earlier ones where these say nothing."""
        also = tuple(dict.fromkeys((*earlier.also, *self.also)))
        return Wishes(self.objects or earlier.objects, self.by or earlier.by, also)

    def met_by(self, receipts: Iterable[Receipt]) -> "Wishes":
        """Return the wishes that gave any file. One that cannot be met must not fail every later run."""
        made = {each.facts.get("kind") for each in receipts}
        also = tuple(kind for kind in self.also if kind in made)
        return replace(self, also=also) if extras.OBJECTS in made else Wishes(also=also)

    @property
    def kinds(self) -> list[str]:
        """The kinds of file that each image gets."""
        kinds = [kind for kind in self.also if kind != extras.METHODS]
        return kinds + ([extras.OBJECTS, *[extras.OUTLINES] * (extras.POLYGONS in kinds)] if self.objects else [])


def derived_name(labels: Receipt, kind: str) -> str:
    """Return the name of a file that is made from a label file."""
    return extras.extra_name(labels.facts["image"], kind, labels.name)


def origin_key(labels: Receipt, kind: str, wishes: Wishes) -> str:
    """Return a text that changes with all that a file of this kind depends on."""
    facts = labels.facts
    source = [facts["rule"], facts.get("source_checksum") or facts["source"]]
    rule = None
    if wishes.objects and kind in (extras.OBJECTS, extras.OUTLINES, extras.ANNOTATED):
        with suppress(InputError):  # Finding them gives the cause.
            rule = asdict(wishes.objects.numbered({row["class"]: row["name"] for row in facts["rows"]}))
    return digest(source if kind in _OF_THE_MODEL else [source, labels.checksum, rule])


def derive(
    receipts: Receipts,
    counted: Sequence[Receipt],
    wishes: Wishes,
    rule: PixelModel | Settings | None,
    inputs: Mapping[str, Input],
    job: Job,
) -> dict[str, str]:
    """Make what is missing or out of date, and return the message for each image for which that failed.

    Maps are made only for the ``inputs``, by name, since they need their masks and the ``rule``.
    """
    earlier, tasks = receipts.read(), []
    kept = [*wishes.kinds, extras.ANNOTATED]
    current = {(derived_name(each, kind), origin_key(each, kind, wishes)) for each in counted for kind in kept}
    for name, receipt in earlier.items():
        if "made_from" in receipt.facts and (name, receipt.facts["made_from"]) not in current:
            _remove(receipts, receipt)
    for labels in counted:
        image = inputs.get(labels.facts["image"])
        kinds = [kind for kind in wishes.kinds if image is not None or kind not in _OF_THE_MODEL]
        if kinds := [kind for kind in kinds if not _is_there(receipts, derived_name(labels, kind))]:
            tasks.append((labels, image or image_of(labels), kinds))
    attempt = partial(_attempt, receipts, wishes, rule)
    if len(tasks) > 1 and all(labels.facts.get("size", 0) <= _MOST_PIXELS_SIDE_BY_SIDE for labels, _, _ in tasks):
        failures = side_by_side(attempt, tasks, job, "Measuring images")
    else:
        failures = in_turn(attempt, tasks, job)
    return {task[0].facts["image"]: failure for task, failure in zip(tasks, failures, strict=True) if failure}


def _is_there(receipts: Receipts, name: str) -> bool:
    return receipts.knows(name) and os.path.lexists(receipts.folder / name)


def _remove(receipts: Receipts, receipt: Receipt) -> None:
    """Take away a file that is no longer true. One that a person has changed is set aside."""
    path = receipts.folder / receipt.name
    if not receipts.describes(receipt):
        receipts.set_aside(receipt.name)
        return
    for file in (*(side for side in side_files(path) if side.name.startswith(path.name)), path):
        file.unlink(missing_ok=True)


def _attempt(
    receipts: Receipts, wishes: Wishes, rule: Any, job: Job, task: tuple[Receipt, Input, list[str]]
) -> str | None:
    labels, image, kinds = task
    try:
        if taken := [name for kind in kinds if os.path.lexists(receipts.folder / (name := derived_name(labels, kind)))]:
            raise InputError(f"{taken[0]} is in the folder already, and this batch did not write it. Move it away.")
        sources = _sources(receipts, labels, image, kinds, wishes, rule, job.part(0, 0.6))
        for at, kind in enumerate(kinds):
            name, source = derived_name(labels, kind), sources[kind]
            facts = {"rule": labels.facts["rule"], "kind": kind, "made_from": origin_key(labels, kind, wishes)}
            with receipts.writing(name, facts) as path:
                extras.write_extra(kind, path, source, job.part(0.6, 1).part(at / len(kinds), (at + 1) / len(kinds)))
                if kind == extras.OBJECTS:
                    facts |= {"name": source.name, "methods": source.summary()}
                    save_object_table(receipts, name, source.table)
    except StorageError:
        raise
    except FlockError as error:
        return f"It has labels, but not its {' and '.join(kinds)}: {error}"
    return None


def _sources(
    receipts: Receipts, labels: Receipt, image: Input, kinds: list[str], wishes: Wishes, rule: Any, job: Job
) -> dict[str, Any]:
    """Return what each kind of file is written from."""
    sources: dict[str, Any] = {}
    record = image.open()
    if set(kinds) & set(_OF_THE_MODEL):
        sources |= dict.fromkeys(_OF_THE_MODEL, classified(record, rule, job.part(0, 0.3)))
    if set(kinds) - set(_OF_THE_MODEL):
        names, colors = legend_of(pd.DataFrame(labels.facts["rows"]))
        classes = ClassMap(labels_of(receipts, labels).record, names, colors)
        classes = sources[extras.POLYGONS] = replace(as_class_map(classes, grid_of(record)), image=record)
        if extras.POLYGONS in kinds:
            check_scene(classes.record)
        if wishes.objects is not None and {extras.OBJECTS, extras.OUTLINES} & set(kinds):
            sources[extras.OBJECTS] = sources[extras.OUTLINES] = wishes.objects.find(classes, job.part(0.3, 1))
    return sources


def save_object_table(receipts: Receipts, name: str, table: pd.DataFrame) -> None:
    """Keep the table of the objects in the file ``name``, from which the folder's tables are made."""
    with replacing(receipts.object_table(name)) as temporary:
        table.to_parquet(temporary)
