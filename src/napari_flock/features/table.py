"""Features that the user brings: a CSV, Parquet or NPZ table with a row for each image."""

import os
import re
import zipfile
import zlib
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from napari_flock.errors import InputError
from napari_flock.io.tables.table_reading import (
    PATH_COLUMNS,
    column_key,
    find_column,
    find_path_column,
    image_paths,
    listed,
    read_table,
)

# Above the few thousand of a cell profile or an embedding. Fitting holds a sample of all columns at once.
MAX_COLUMNS = 10_000
# The table is held in memory whole, so a larger one is refused rather than left to swap.
MAX_BYTES = 16 * 2**30

_KEYS = (*PATH_COLUMNS, "paths", "filenames", "files", "images", "names", "keys")
_VALUES = ("features", "embeddings", "embedding", "x", "values", "vectors")
_ROW_NUMBERS = re.compile(r"unnamed\d+|index|id|.*(imagenumber|objectnumber)")
# Where an image was taken and what it was called. A label that learned these would not be about the image.
_DESIGN = re.compile(r"(plate|well|site|batch|replicate|fold|label|class)(id|number|no)?")
# CellProfiler's records of its own run, in its own spelling. They follow file order and say nothing of the image.
_RUN_RECORDS = re.compile(
    r"(Image_)?(Metadata|ExecutionTime|ModuleError|Group|Frame|Series|Channel|Scaling)_.+|(\w+_)?Parent_.+"
)
_LIKE_A_NUMBER = "[-+\N{MINUS SIGN}]?[0-9.,][0-9.,' \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}]*([eE][-+]?[0-9]+)?%?"


@dataclass(frozen=True)
class FeatureTable:
    """The rows of a user's table.

    Attributes
    ----------
    paths : list of str
        Each image once, as the table names it.
    values : ndarray of shape (n_images, n_columns)
        Unscaled float32, with NaN for gaps. Several rows for one image, such as its objects, are averaged.
    columns : list of str
        The names of the columns used.
    left_out : dict
        Every other column but those of the paths, with the reason.
    """

    paths: list[str]
    values: NDArray[np.float32]
    columns: list[str]
    left_out: dict[str, str] = field(default_factory=dict)


def read_feature_table(path: str | os.PathLike[str], *, wanted: Collection[str] = ()) -> FeatureTable:
    """Read a table that has a column of image paths and columns of numbers.

    Text is left out, and so are numbers that measure nothing, unless they are ``wanted``. In Parquet, a column may
    hold a whole vector in each cell. An NPZ file holds a 1-D array of paths and a 2-D array of features.
    """
    path = Path(path)
    readers = {".csv": _read_csv, ".tsv": _read_csv, ".txt": _read_csv, ".parquet": _read_parquet, ".npz": _read_npz}
    if path.suffix.lower() not in readers:
        raise InputError(f"{path.name} is no feature table: its name must end in {', '.join(readers)}.")
    with np.errstate(over="ignore"):
        keys, values, columns, left_out = readers[path.suffix.lower()](path, frozenset(wanted))
    if not values.size:
        raise InputError(f"{path.name} has no {'column of numbers' if len(keys) else 'rows'}.")
    keys = keys.fillna("").astype(str).str.strip()
    if (keys == "").any():
        raise InputError(f"Row {(keys == '').idxmax()} of {path.name} names no image. Remove rows of units or totals.")
    values[np.isinf(values)] = np.nan
    if not keys.is_unique:
        means = pd.DataFrame(values, copy=False).groupby(keys.to_numpy(), sort=False).mean()
        keys, values = means.index, means.to_numpy(np.float32, copy=True)
    return FeatureTable(keys.tolist(), values, columns, left_out)


_Rows = tuple[pd.Series, NDArray[np.float32], list[str], dict[str, str]]


def _read_csv(path: Path, wanted: Collection[str]) -> _Rows:
    return _from_frame(read_table(path, key=_KEYS, numbers=True), path, wanted)


def _read_parquet(path: Path, wanted: Collection[str]) -> _Rows:
    import pyarrow
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            cells = sum(group.column(n).num_values for group in groups for n in range(group.num_columns))
            _check_size(path, file.metadata.num_columns - 1, 4 * cells)
            frame = file.read().to_pandas(ignore_metadata=True)
    except InputError:
        raise
    except (OSError, ValueError, pyarrow.ArrowException) as error:
        raise InputError(f"Cannot read {path} as Parquet: {error}") from error
    frame.index += 1
    if "__index_level_0__" in frame:  # An index that pandas saved without a name.
        frame = frame.rename(columns={"__index_level_0__": "Unnamed: 0"})
    if not frame.columns.is_unique:
        raise InputError(f"{path.name} has two columns named “{frame.columns[frame.columns.duplicated()][0]}”.")
    return _from_frame(frame, path, wanted)


def _read_npz(path: Path, _: Collection[str]) -> _Rows:
    try:
        with zipfile.ZipFile(path) as archive:
            _check_size(path, 0, sum(member.file_size for member in archive.infolist()))
        with np.load(path, allow_pickle=False) as file:
            arrays = {name: np.asarray(file[name]) for name in file.files}
    except InputError:
        raise
    except (OSError, ValueError, EOFError, MemoryError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        advice = " Save the paths as text, with np.array(paths, dtype=str)." if "allow_pickle" in str(error) else ""
        raise InputError(f"Cannot read {path} as NPZ: {error}.{advice}") from error

    def pick(what: str, names: Iterable[str], ndim: int, kinds: str) -> NDArray[Any]:
        fitting = [name for name, array in arrays.items() if array.ndim == ndim and array.dtype.kind in kinds]
        chosen = fitting[0] if len(fitting) == 1 else find_column(fitting, names)
        if chosen is None:
            raise InputError(f"{path.name} needs a {ndim}-D array named “{what}”; it holds {listed(arrays)}.")
        return arrays[chosen]

    keys, values = pick("paths", _KEYS, 1, "US"), pick("features", _VALUES, 2, "buif")
    if len(keys) != len(values):
        raise InputError(f"{path.name} has {len(keys):,} paths but {len(values):,} rows of features.")
    _check_size(path, values.shape[1], 4 * values.size)
    names = pd.Series([os.fsdecode(key) for key in keys.tolist()], range(1, len(keys) + 1), object)
    others = [name for name, array in arrays.items() if array is not keys and array is not values]
    left_out = dict.fromkeys(others, "Only one array of features is read.")
    return names, values.astype(np.float32, copy=False), [str(n) for n in range(values.shape[1])], left_out


def _from_frame(frame: pd.DataFrame, path: Path, wanted: Collection[str]) -> _Rows:
    _check_size(path, frame.shape[1] - 1, 4 * frame.size)
    key = _key(frame, path)
    keys, folder = image_paths(frame, key)
    is_cellprofiler = bool(find_column(frame, ["imagenumber"])) or key.removeprefix("Image_").startswith("FileName_")
    parts, columns, left_out = [np.empty((len(frame), 0), np.float32)], [], {}
    for name, column in frame.items():
        if name == key or (name == folder and name not in wanted):
            continue
        if name not in wanted and (reason := _why_no_measurement(name, is_cellprofiler)):
            left_out[name] = reason
        elif pd.api.types.is_numeric_dtype(column):
            parts.append(column.to_numpy(np.float32, na_value=np.nan)[:, None])
            columns.append(name)
        elif len(column) and isinstance(column.iloc[0], np.ndarray) and column.iloc[0].dtype.kind in "buif":
            if any(np.shape(cell) != column.iloc[0].shape for cell in column):
                raise InputError(f"The vectors in column “{name}” of {path.name} differ in length.")
            parts.append(np.stack(column.tolist(), dtype=np.float32))
            columns += [f"{name}[{n}]" for n in range(parts[-1].shape[1])]
        else:
            _refuse_stray_text(column, path)
            left_out[name] = "It holds text."
    _check_size(path, len(columns), 0)
    return keys, np.hstack(parts), columns, left_out


def _why_no_measurement(name: str, is_cellprofiler: bool) -> str | None:
    key = column_key(name)
    if _ROW_NUMBERS.fullmatch(key) or key in _KEYS:
        return "It numbers or names the rows."
    if (
        _DESIGN.fullmatch(key)
        or name.lower().startswith("metadata_")
        or (is_cellprofiler and _RUN_RECORDS.fullmatch(name))
    ):
        return "It is a record of the experiment or run, and no measurement."
    return None


def _key(frame: pd.DataFrame, path: Path) -> str:
    if key := find_path_column(frame, _KEYS):
        return key
    for key in frame.columns:
        if len(frame) and frame[key].astype(str).str.contains(r"\.[A-Za-z]\w{1,4}$").all():
            return key
    raise InputError(f"{path.name} needs a column named “path” that names each image; it has {listed(frame)}.")


def _refuse_stray_text(column: pd.Series, path: Path) -> None:
    """Keep a measurement with a few odd cells from being dropped as if it were a column of text."""
    text = column.fillna("").astype(str)
    text = text[text != ""]
    odd = pd.to_numeric(text, errors="coerce").isna()
    if odd.any() and text.str.fullmatch(_LIKE_A_NUMBER).mean() > 0.5:
        raise InputError(
            f"Row {odd.idxmax()} of {path.name} has “{text[odd.idxmax()]}” in column “{column.name}”, which is not a "
            "plain number. Write it like 1234.5, leave the cell empty, or remove the column."
        )


def _check_size(path: Path, columns: int, size: int) -> None:
    if columns > MAX_COLUMNS:
        raise InputError(f"{path.name} has {columns:,} features; the limit is {MAX_COLUMNS:,}.")
    if size > MAX_BYTES:
        raise InputError(f"{path.name} takes {size / 2**30:.0f} GB in memory; the limit is {MAX_BYTES // 2**30} GB.")
