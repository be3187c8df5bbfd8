"""Telling which field of a file of shapes holds their classes, and which the names of those."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from napari_flock.errors import InputError
from napari_flock.io.tables.table_reading import column_key, find_column, listed

# Best first. Classvalue and Classname are ArcGIS's, MC_ID and C_ID those of QGIS's Semi-Automatic Classification.
_CLASS_FIELDS = (
    *("class", "classid", "classvalue", "classcode", "classname", "classification", "classe", "clase", "klasse"),
    *("macroclassid", "mcid", "cid", "label", "labelid", "landcover", "lulc", "cover", "category", "code", "gridcode"),
)
_NAME_FIELDS = ("classname", "class", "name", "label", "type", "mcname", "mcinfo", "cname", "cinfo", "description")
_SERIAL_FIELDS = ("id", "fid", "gid", "objectid", "ogcfid", "uid", "uuid")
_KML_FIELDS = ("tessellate", "extrude", "visibility", "altitudemode", "draworder", "icon")  # GDAL adds them.


def tidied(values: np.ndarray, *, as_text: bool = False) -> pd.Series:
    """Return a field as numbers if all its values are, or else as stripped text. Gaps are NaN."""
    column = pd.Series(list(values) if values.ndim > 1 else values)
    if values.dtype.kind in "iuf":
        return column
    column = column.map(lambda value: str(value).strip() or None, na_action="ignore").astype(object)
    numbers = pd.to_numeric(column, errors="coerce")
    return column if as_text or numbers.count() < column.count() else numbers


class FieldNotClear(InputError):
    """Several fields could hold the classes; they are its ``choices``."""

    choices: Sequence[str] = ()


def class_field(path: Path, fields: Mapping[str, pd.Series], given: str | None = None) -> str | None:
    """Return the field of classes: the given one, one with a usual name, or the only one that could be.

    Of a field of text and one of numbers that say the same, it is the numbers. None if no field holds anything.
    """
    if given is not None:
        if (found := given if given in fields else find_column(fields, [column_key(given)])) is None:
            raise InputError(f"{path} has no field “{given}”; it has {listed(fields)}.")
        return found
    filled = {name: values for name, values in fields.items() if values.count() and column_key(name) not in _KML_FIELDS}
    whole = [name for name, values in filled.items() if not (is_numeric_dtype(values) and (values % 1 > 0).any())]
    possible = [name for name in whole if column_key(name) not in _SERIAL_FIELDS] or whole
    if not possible:
        return None
    usual = find_column(filled, _CLASS_FIELDS)
    alike = [name for name in possible if _say_the_same(filled[name], filled[usual or possible[0]])]
    if usual is None and alike != possible:
        error = FieldNotClear(
            f"{path} has the fields {listed(possible)}. Say which one holds the classes, or name it “class”."
        )
        error.choices = possible
        raise error
    if usual is not None and is_numeric_dtype(filled[usual]):
        return usual
    numeric = [name for name in alike if is_numeric_dtype(filled[name])]
    # With one shape for each class, any measurement would say the same as the names.
    is_telling = usual is None or filled[usual].dropna().duplicated().any()
    only = numeric[0] if len(numeric) == 1 and is_telling else None
    return find_column(numeric, _CLASS_FIELDS) or only or usual or possible[0]


def name_field(fields: Mapping[str, pd.Series], numbers: str) -> str | None:
    """Return the field of text that has one name for each of the class numbers, if there is one."""
    texts = [name for name, values in fields.items() if not is_numeric_dtype(values)]
    alike = [name for name in texts if _say_the_same(fields[name], fields[numbers])]
    return find_column(alike, (*_NAME_FIELDS, *_CLASS_FIELDS)) or (alike[0] if len(alike) == 1 else None)


def _say_the_same(one: pd.Series, other: pd.Series) -> bool:
    pairs = pd.DataFrame({"one": one, "other": other}).dropna()
    pairs = pairs.map(lambda value: value.casefold() if isinstance(value, str) else value).drop_duplicates()
    return 0 < len(pairs) == pairs["one"].nunique() == pairs["other"].nunique()
