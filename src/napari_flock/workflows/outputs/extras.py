"""What is written beside an image's labels when it is asked for: objects, maps and polygons."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from napari_flock.errors import InputError
from napari_flock.execution import Job

if TYPE_CHECKING:
    from napari_flock.analysis.class_map import ClassMap
    from napari_flock.analysis.objects.finding import Objects
    from napari_flock.pixels.classification import Classification

OBJECTS, OUTLINES, ANNOTATED = "objects", "outlines", "annotated"
CONFIDENCE, PROBABILITIES, POLYGONS, METHODS = ALSO = ("confidence", "probabilities", "polygons", "methods")
"""What may be asked for by name. With objects, polygons also gives their `OUTLINES`."""


@dataclass(frozen=True)
class ObjectRule:
    """Which objects to find: the arguments of `find_objects`."""

    classes: tuple[int | str, ...]
    split: bool = True
    min_pixels: int | None = None
    border: bool = True

    @classmethod
    def of(cls, given: Any) -> "ObjectRule":
        """Return a rule, or the default one for a class or a list of classes."""
        if isinstance(given, cls):
            return given
        classes = given if isinstance(given, list | tuple) else [given]
        return cls(tuple(each if isinstance(each, str) else int(each) for each in classes))

    def numbered(self, names: Mapping[int, str]) -> "ObjectRule":
        """Return the rule with its classes by number, so that it is the same however they were given."""
        from napari_flock.analysis.class_map import codes_among

        return replace(self, classes=tuple(codes_among(names, self.classes)))

    def find(self, classes: "ClassMap", job: Job) -> "Objects":
        """Return the objects, with their table measured."""
        from napari_flock.analysis.objects.finding import find_objects

        options: dict[str, Any] = {"split": self.split, "min_pixels": self.min_pixels, "border": self.border}
        objects = find_objects(classes, self.classes, **options, **job.part(0, 0.7).keywords())
        objects.measure(progress=job.part(0.7, 1).report, cancel=job.cancel)
        return objects


def checked_kinds(also: str | Iterable[str]) -> list[str]:
    """Return the names of `ALSO` that are asked for, in a list or with commas between."""
    parts = (part for text in ([also] if isinstance(also, str) else also) for part in text.split(","))
    kinds = list(dict.fromkeys(part.strip().casefold() for part in parts if part.strip()))
    if unknown := [kind for kind in kinds if kind not in ALSO]:
        raise InputError(f"“{unknown[0]}” cannot be saved; choose from {', '.join(ALSO)}.")
    return kinds


def extra_name(stem: str, kind: str, labels: str | Path) -> str:
    """Return the name of a file that goes with the label file ``labels``."""
    from napari_flock.io import filenames

    raster = filenames.suffix(labels) if filenames.suffix(labels) in (*filenames.NIFTI, *filenames.TIFF) else ".tif"
    return f"{stem}_{kind}{ {POLYGONS: '.gpkg', OUTLINES: '.gpkg', METHODS: '.txt'}.get(kind, raster) }"


def write_extra(kind: str, path: Path, source: "Classification | ClassMap | Objects", job: Job) -> None:
    """Write a map or the methods of a result, the polygons of classes, or objects."""
    from napari_flock.analysis.polygons import write_polygons
    from napari_flock.io.atomic import replacing
    from napari_flock.io.maps import write_map

    given: Any = source
    if kind in (POLYGONS, OUTLINES):
        write_polygons(path, given, progress=job.report, cancel=job.cancel)
    elif kind == METHODS:
        with replacing(path) as temporary:
            temporary.write_text(given.methods + "\n", encoding="utf-8")
    elif kind == OBJECTS:
        write_map(path, given.labels, given.record, names=[given.name], progress=job.report, cancel=job.cancel)
    else:
        values = getattr(given, kind)(progress=job.part(0, 0.5).report, cancel=job.cancel)
        names = list(given.model.names) if kind == PROBABILITIES else [kind]
        write_map(path, values, given.record, names=names, **job.part(0.5, 1).keywords())
