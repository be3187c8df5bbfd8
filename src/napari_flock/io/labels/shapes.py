"""Turning polygons, lines and points that have a class into labels on an image's grid."""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import shapely
import xxhash

from napari_flock.errors import InputError
from napari_flock.io.filenames import natural_order
from napari_flock.io.image.record import ImageRecord
from napari_flock.io.labels.lookup_tables import ClassKey
from napari_flock.io.masks.class_fields import class_field, name_field, tidied
from napari_flock.io.masks.polygons import Burnt, elsewhere, read_features, read_fields


def burnt_classes(
    path: Path, like: ImageRecord, field: str | None, layer: str | None, known: Mapping[int, str], notes: list[str]
) -> tuple[Burnt, ClassKey]:
    """Return the shapes of a file as lazy labels of ``like.shape``, and their classes.

    Classes are numbered by the whole file, so that they are the same on every image. Where shapes overlap, the
    smaller lies on top.
    """
    features = read_features(path, like, layer=layer)
    if not len(features.shapes):
        raise elsewhere(path, like)
    fields = {name: tidied(values) for name, values in read_fields(path, layer).items()}
    chosen = class_field(path, fields, field)
    key = ClassKey()
    if chosen is None:
        notes.append(f"{path.name} has no field of classes, so all its shapes are class 1.")
        codes = np.ones(len(features.shapes), np.uint32)
    else:
        numbers, key = numbered_classes(path, fields, chosen, known, notes)
        own = tidied(features.fields[chosen], as_text=not pd.api.types.is_numeric_dtype(fields[chosen]))
        codes = own.map(numbers).fillna(0).to_numpy(np.uint32)
        if not codes.any():
            raise InputError(f"No shape of {path} that lies on the image has a class in the field “{chosen}”.")
        if not codes.all():
            notes.append(f"Shapes of {path.name} with nothing in “{chosen}” are left out: {np.sum(codes == 0):,}.")
    shapes, codes = features.shapes[codes > 0], codes[codes > 0]
    areas = shapely.area(shapes)
    is_speck = (shapely.get_dimensions(shapes) == 2) & (areas < 1)  # It may hold no pixel's centre.
    shapes[is_speck] = shapely.point_on_surface(shapes[is_speck])
    order = np.argsort(-areas, kind="stable")
    return Burnt(shapes[order], codes[order].astype(np.min_scalar_type(codes.max())), like.shape), key


def numbered_classes(
    path: Path, fields: dict[str, pd.Series], chosen: str, known: Mapping[int, str], notes: list[str]
) -> tuple[dict[Any, int], ClassKey]:
    """Return the class number of each value of a field, and the name of each number.

    The numbers that text is given mean as little as those of found classes, and so have a ``found_by``.
    """
    values = fields[chosen].dropna()
    if not pd.api.types.is_numeric_dtype(values):
        texts = {value: _text(value) for value in values.unique()}
        codes = {name.casefold(): code for code, name in known.items()}
        names: dict[int, str] = {}
        for text in sorted(texts.values(), key=natural_order):
            names.setdefault(codes.setdefault(text.casefold(), max(codes.values(), default=0) + 1), text)
        key = ClassKey(names, found_by=xxhash.xxh3_64_hexdigest(ascii(sorted(names.items())).encode()))
        return {value: codes[text.casefold()] for value, text in texts.items()}, key
    if len(odd := values[(values % 1 != 0) | (values < 0) | (values >= 2**32 - 1)]):
        raise InputError(f"The field “{chosen}” of {path} holds {odd.iloc[0]:g}; a class is a whole number from 0 up.")
    numbers = {value: int(value) for value in values.unique()}
    named = name_field(fields, chosen)
    pairs = () if named is None else fields[named].groupby(values).first().dropna().items()
    names = {int(value): _text(text) for value, text in pairs}
    if 0 in numbers:
        name = names.pop(0, "Class 0")  # It keeps the number that it got in a file with more classes.
        earlier = (code for code, other in known.items() if other == name and code not in numbers)
        numbers[0] = next(earlier, max(numbers.values()) + 1)
        names[numbers[0]] = name
        notes.append(f"Class 0 of {path.name} is numbered {numbers[0]}, since 0 stands for no class.")
    return numbers, ClassKey(names)


def _text(value: str) -> str:
    """Return a class's name. QuPath puts it in a JSON object, beside its colour."""
    with suppress(ValueError, KeyError, TypeError):
        return str(json.loads(value)["name"])
    return value
