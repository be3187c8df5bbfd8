"""Tables that open safely in a spreadsheet."""

import os
import re

import pandas as pd

from napari_flock.errors import InputError
from napari_flock.io.atomic import replacing

# Text that already starts with the guard gets another, so that removing one is always exact.
_FORMULA = re.compile(r"^(?='*\s*[=+\-@]|'*[\t\r])")
_GUARDED = re.compile(r"^'(?='*\s*[=+\-@]|'*[\t\r])")


def check_table_name(path: str | os.PathLike[str]) -> None:
    """Refuse the name of a workbook, under which no spreadsheet would open a CSV table."""
    if re.search(r"(?i)\.(xls[xmb]?|ods)$", os.fspath(path)):
        raise InputError(f"A table is not written as a workbook. End the name {path} with .csv, which Excel opens too.")


def write_csv(table: pd.DataFrame, path: str | os.PathLike[str]) -> None:
    """Write ``table`` so that Excel keeps its accents and runs none of its text as a formula.

    A ``.tsv`` path gets tabs and plain UTF-8, as BIDS asks.
    """
    check_table_name(path)
    safe = table.rename(columns=_guard)
    for position, dtype in enumerate(safe.dtypes):
        column = safe.iloc[:, position]
        if isinstance(dtype, pd.StringDtype):  # Far quicker for a million rows, few of which start with a sign.
            if (is_risky := column.str.match(r"\W", na=False).to_numpy(bool)).any():
                safe.isetitem(position, column.mask(is_risky, column.where(is_risky).map(_guard, "ignore")))
        elif not pd.api.types.is_numeric_dtype(dtype):
            safe.isetitem(position, column.map(_guard))
    with replacing(path) as temporary:
        if temporary.suffix.lower() == ".tsv":
            safe.to_csv(temporary, index=False, sep="\t", na_rep="n/a")
        else:
            safe.to_csv(temporary, index=False, encoding="utf-8-sig", lineterminator="\r\n")


def unguard(text: str) -> str:
    """Return the text of a cell as it was before `write_csv` guarded it."""
    return _GUARDED.sub("", text)


def _guard(value: object) -> object:
    return _FORMULA.sub("'", value) if isinstance(value, str) else value
