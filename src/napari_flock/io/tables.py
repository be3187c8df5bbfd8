"""The one reader of CSV files as people and spreadsheets save them."""

import csv
import os
import re
import unicodedata
import warnings
from collections import Counter
from collections.abc import Collection, Iterable
from itertools import islice
from pathlib import Path

import pandas as pd

from napari_flock.errors import InputError
from napari_flock.io.pictures import SUFFIXES

PATH_COLUMNS = ("path", "relativepath", "filepath", "imagepath", "file", "filename", "image", "imagename", "name")
"""What people call the column that names each image, best first, as `column_key` spells it."""
MAX_TABLE_BYTES = 4 * 2**30

_SEPARATORS = ",;\t|"
_LINES_ABOVE_HEADER = 50


def column_key(name: object) -> str:
    """Return a column's name without its letter case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", str(name)).casefold())


def find_column(columns: Iterable[str], names: Iterable[str]) -> str | None:
    """Return the column that goes by the earliest of ``names``, which are spelled as by `column_key`."""
    keys = {column_key(column): column for column in reversed(list(columns))}
    return next((keys[name] for name in names if name in keys), None)


def names_a_picture(text: str) -> bool:
    """Tell whether a cell ends like a picture's file."""
    return text[text.rfind(".") :].lower() in SUFFIXES


def read_table(
    path: str | os.PathLike[str], *, key: Collection[str] = PATH_COLUMNS, numbers: bool = False
) -> pd.DataFrame:
    """Read a UTF-8 table whatever its separator, past any title, and without its empty rows and columns.

    Parameters
    ----------
    path : path
    key : collection of str
        The header is the first full row with one of these names (see `column_key`), or else the first full row.
    numbers : bool
        Turn columns that hold only numbers into numbers, with NaN for gaps. Beside a separator other than the
        comma, decimal commas are understood. The key column stays text.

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
            file.seek(0)
            for _ in range(above + 1):
                file.readline()
            text = find_column(names, key)
            with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):
                table = pd.read_csv(
                    file,
                    sep=separator,
                    header=None,
                    names=range(len(names) + 1),  # One more, to notice rows that are too long.
                    index_col=False,
                    dtype=({names.index(text): str} if text else None) if numbers else str,
                    keep_default_na=False,
                    na_values=[""],
                    skip_blank_lines=False,
                    skipinitialspace=True,
                    low_memory=False,
                )
    except UnicodeDecodeError as error:
        raise InputError(f"{path.name} is not UTF-8 text. Save it as “CSV UTF-8”.") from error
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from error
    except (csv.Error, pd.errors.ParserError, pd.errors.ParserWarning) as error:
        raise InputError(f"{path.name} has rows that do not fit its header, or an unclosed quote: {error}") from error
    table.index += above + 2
    table = _tidied(table, names, path)
    if numbers:
        for name in table.columns:
            if name != text and not pd.api.types.is_numeric_dtype(table[name]):
                table[name] = _as_numbers(table[name], decimal_comma=separator != ",")
    return table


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
        named = [
            number for number, row in enumerate(rows) if find_column(row, key) and not any(map(names_a_picture, row))
        ]
        # "File: results.csv" above a table names a key too, but is narrower than the header.
        above = max(named, key=lambda number: filled[number]) if named else full[0]
        found.append(((bool(named), filled[above] > 1, usual > 1, filled[above]), separator, above, rows[above]))
    if not found:
        raise InputError(f"{path.name} is empty.")
    return max(found, key=lambda candidate: candidate[0])[1:]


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


def _as_numbers(column: pd.Series, *, decimal_comma: bool) -> pd.Series:
    """Return the column as numbers if every cell is one or a gap, and unchanged otherwise."""
    text = column.str.normalize("NFKC").str.replace("\N{MINUS SIGN}", "-")
    if decimal_comma and not text.str.contains(".", regex=False).any():
        text = text.str.replace(",", ".")
    gap = text.str.casefold().isin(["", "na", "n/a", "#n/a", "nan", "null", "none", "-"])
    values = pd.to_numeric(text.mask(gap), errors="coerce")
    return values.astype(float) if (values.notna() | gap).all() else column
