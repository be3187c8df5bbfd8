"""The one reader of CSV files as people and spreadsheets save them."""

import csv
import os
import re
import unicodedata
import warnings
from collections import Counter
from collections.abc import Collection, Iterable
from itertools import accumulate, islice
from pathlib import Path
from typing import Any, TextIO

import pandas as pd

from napari_flock.errors import InputError
from napari_flock.io.filenames import PICTURE_SUFFIXES
from napari_flock.io.tables.numbers import as_numbers, has_decimal_commas

PATH_COLUMNS = ("path", "relativepath", "filepath", "imagepath", "file", "filename", "image", "imagename", "name")
"""What people call the column that names each image, best first, as `column_key` spells it."""
MAX_TABLE_BYTES = 4 * 2**30  # A table is parsed whole, in memory.
NAMELESS = "Column "
"""With its number, the name of a column in a table that has no header."""

_SEPARATORS = ",;\t|"
_LINES_ABOVE_HEADER = 50  # Room for a title and an instrument's preamble, with rows left to compare.
_CELLPROFILER_FILE = re.compile(r"(image_)?filename_.+", re.IGNORECASE)
_FOLDER_COLUMNS = ("folder", "subfolder", "directory", "dir", "pathname", "plate", "metadataplate", "plateid")
_PICTURE = re.compile(rf"(?i)(?:{'|'.join(map(re.escape, sorted(PICTURE_SUFFIXES)))})(?:\?.*)?$")


def column_key(name: object) -> str:
    """Return a column's name without its letter case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", str(name)).casefold())


def find_column(columns: Iterable[str], names: Iterable[str]) -> str | None:
    """Return the column that goes by the earliest of ``names``, which are spelled as by `column_key`."""
    keys = {column_key(column): column for column in reversed(list(columns))}
    return next((keys[name] for name in names if name in keys), None)


def names_a_picture(text: str) -> bool:
    """Tell whether a cell ends like a picture's file."""
    return text[text.rfind(".") :].lower() in PICTURE_SUFFIXES


def find_path_column(table: pd.DataFrame, names: Collection[str]) -> str | None:
    """Return the column that names each image: one whose cells are pictures' files, or else one of ``names``."""
    texts = table.head(50).select_dtypes(exclude="number")
    pictured = [
        name for name in texts if 2 * sum(bool(_PICTURE.search(str(cell))) for cell in texts[name]) > len(texts)
    ]
    for columns in (pictured, list(table)):
        if key := find_column(columns, names) or next(filter(_CELLPROFILER_FILE.match, columns), None):
            return key
        if pictured:
            return pictured[0]
    return None


def image_paths(table: pd.DataFrame, key: str) -> tuple[pd.Series, str | None]:
    """Return each row's path, and the column of folders that had to be put before the names in ``key``, if any.

    That is CellProfiler's ``PathName``, or a folder or plate that tells files of the same name apart.
    """
    names = table[key].fillna("").astype(str).str.strip()
    folder = find_column(table, [column_key(key).replace("filename", "pathname", 1)])
    if folder in (None, key):
        candidates = filter(None, (find_column(table, [name]) for name in _FOLDER_COLUMNS))
        telling = (name for name in candidates if name != key and (table[name].groupby(names).nunique() > 1).any())
        folder = next(telling, None)
    if folder is None:
        return names, None
    folders = table[folder].fillna("").astype(str).str.strip()
    return (folders + "/" + names).mask((names == "") | (folders == ""), names), folder


def listed(names: Iterable[str]) -> str:
    """Return some columns' names for a message."""
    names = list(names)
    more = f" and {len(names) - 12:,} more" if len(names) > 12 else ""
    return ", ".join(f"“{name}”" for name in names[:12]) + more or "nothing"


def read_table(
    path: str | os.PathLike[str],
    *,
    key: Collection[str] = PATH_COLUMNS,
    numbers: bool = False,
    may_lack_header: bool = False,
) -> pd.DataFrame:
    """Read a UTF-8 table whatever its separator, past any title, and without its empty rows and columns.

    Parameters
    ----------
    path : path
    key : collection of str
        The header is the first full row with one of these names (see `column_key`), or else the first full row.
    numbers : bool
        Turn columns that hold only numbers into numbers, with NaN for gaps; see `as_numbers`. The key stays text.
    may_lack_header : bool
        Take a first row that names a picture for data, and number the columns.

    Returns
    -------
    DataFrame
        Cells are stripped text, with "" for a gap. The index is the row's number as a spreadsheet shows it.
    """
    path = Path(path)
    try:
        if (size := path.stat().st_size) > MAX_TABLE_BYTES:
            raise InputError(f"{path.name} takes {size / 2**30:.1f} GB; the limit for a CSV table is 4 GB.")
        with path.open(encoding="utf-8-sig") as file:
            head = list(islice(iter(lambda: file.readline(2**22), ""), _LINES_ABOVE_HEADER))
            if any("\0" in line for line in head):
                raise InputError(f"{path.name} is not UTF-8 text. Save it as “CSV UTF-8”.")
            separator, above, names = _find_header(head, key, path)
            if may_lack_header and any(map(names_a_picture, names)):
                above, names = above - 1, [f"{NAMELESS}{place + 1}" for place in range(len(names))]
            text = find_column(names, key)
            table = _rows(
                file, separator, above, len(names), ({names.index(text): str} if text else None) if numbers else str
            )
            # Beside decimal commas, “1.234” is no fraction, and must not have been read as one.
            if decimal_comma := numbers and separator != "," and has_decimal_commas(table):
                table = _rows(file, separator, above, len(names), str)
    except UnicodeDecodeError as error:
        raise InputError(f"{path.name} is not UTF-8 text. Save it as “CSV UTF-8”.") from error
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from error
    except (csv.Error, pd.errors.ParserError, pd.errors.ParserWarning) as error:
        raise InputError(f"{path.name} has rows that do not fit its header, or an unclosed quote: {error}") from error
    table.index += above + 2
    table = _tidied(table, names, path)
    if numbers:
        table = as_numbers(table, [name for name in table if name != text], decimal_comma=decimal_comma)
    return table


def _rows(file: TextIO, separator: str, above: int, width: int, dtype: Any) -> pd.DataFrame:
    file.seek(0)
    for _ in range(above + 1):
        file.readline()
    with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):
        return pd.read_csv(
            file,
            sep=separator,
            header=None,
            names=range(width + 1),  # One more, to notice rows that are too long.
            index_col=False,
            dtype=dtype,
            keep_default_na=False,
            na_values=[""],
            skip_blank_lines=False,
            skipinitialspace=True,
            low_memory=False,
        )


def _find_header(head: list[str], key: Collection[str], path: Path) -> tuple[str, int, list[str]]:
    """Return the separator, the number of lines above the header, and the header's cells."""
    found = []
    for separator in _SEPARATORS:
        rows = [next(csv.reader([line], delimiter=separator, skipinitialspace=True), []) for line in head]
        rows = [[cell.strip() for cell in row] for row in rows]
        filled = [sum(map(bool, row)) for row in rows]
        if not any(filled):
            continue
        usual = max(Counter(filter(None, filled)).items(), key=lambda item: (item[1], item[0]))[0]
        # pandas and R leave the name of a table's first column empty.
        full = [number for number, row in enumerate(rows) if any(row) and filled[number] + (not row[0]) >= usual]
        # A header stands above the first row that names a picture.
        data = next((n for n, row in enumerate(rows) if filled[n] > 1 and any(map(_PICTURE.search, row))), len(rows))
        if data < len(rows) and filled[data] < max(filled[data:]) and data not in full:
            data = len(rows)  # It may be a title.
        named = [number for number, row in enumerate(rows[:data]) if _names_key(row, key)]
        # "File: results.csv" above a table names a key too, but is narrower than the header.
        above = max(named, key=lambda number: filled[number]) if named else full[0]
        # A row that names groups of columns, such as CellProfiler's objects, may stand above the header.
        is_groups = above + 1 in named or len(set(filter(None, rows[above]))) < filled[above]
        above += is_groups and above + 2 == data < len(rows) and filled[above + 1] >= filled[above]
        rank = (bool(named), filled[above] > 1, usual > 1, filled[above])
        found.append((rank, separator, above, _told_apart(rows[above], rows[above - 1] if above else [])))
    if not found:
        raise InputError(f"{path.name} is empty.")
    return max(found, key=lambda candidate: candidate[0])[1:]


def _names_key(row: list[str], key: Collection[str]) -> bool:
    named = find_column(row, key) or any(map(_CELLPROFILER_FILE.match, row))
    return bool(named) and not any(map(names_a_picture, row))


def _told_apart(names: list[str], groups: list[str]) -> list[str]:
    """Put its group's name, from the row above, before each name that occurs twice. A merged cell names several."""
    counts = Counter(names)
    filled: Iterable[str] = accumulate(groups + [""] * len(names), lambda left, cell: cell or left)
    return [f"{g}_{name}" if name and g and counts[name] > 1 else name for name, g in zip(names, filled, strict=False)]


def _tidied(table: pd.DataFrame, names: list[str], path: Path) -> pd.DataFrame:
    columns: dict[str, pd.Series] = {}
    used = pd.Series(False, index=table.index)
    for position, name in enumerate([*names, None]):
        column = table[position]
        if pd.api.types.is_numeric_dtype(column):
            filled = column.notna()
        else:
            column = column.fillna("").astype(str).str.strip()
            filled = column != ""
        if name is None and filled.any():
            raise InputError(
                f"Row {filled.idxmax()} of {path.name} has more cells than the header. "
                "Put quotes around text that holds the separator."
            )
        if name in columns:
            raise InputError(f"{path.name} has two columns named “{name}”.")
        if name or filled.any():
            columns[name or f"Unnamed: {position}"] = column
            used |= filled
    return pd.DataFrame(columns, index=table.index)[used]
