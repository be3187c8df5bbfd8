"""Numbers in a table's cells, with a decimal point or comma and with thousands set apart."""

from collections.abc import Sequence

import pandas as pd

_GAPS = ("", "na", "n/a", "#n/a", "nan", "null", "none", "-")
_EXPONENT = "(?:[eE][-+]?[0-9]+)?"
_WITH_POINT = rf"[-+]?(?:[1-9][0-9]{{0,2}}(?:[, '][0-9]{{3}})+|[0-9]*)(?:\.[0-9]*)?{_EXPONENT}"
_WITH_COMMA = rf"[-+]?(?:[1-9][0-9]{{0,2}}(?:[. '][0-9]{{3}})+|[0-9]*)(?:,[0-9]*)?{_EXPONENT}"


def has_decimal_commas(table: pd.DataFrame) -> bool:
    """Tell whether a column of numbers has a cell, such as “1,5”, that can only have a decimal comma."""
    return any(_readings(_cleaned(table[name].dropna().astype(str))) == {","} for name in _texts(table, list(table)))


def as_numbers(table: pd.DataFrame, columns: Sequence[str], *, decimal_comma: bool) -> pd.DataFrame:
    """Return the table with each of the columns as numbers, if every cell of it is one or a gap.

    “1,234” is read as the other cells of its column show, or else as the other columns do. Where they show
    nothing, or disagree, the column stays text. ``decimal_comma`` says that the file may have those at all.
    """
    texts = {name: _cleaned(table[name]) for name in _texts(table, columns)}
    readings = {name: _readings(text) for name, text in texts.items()}
    readings = {name: set() if marks == {","} and not decimal_comma else marks for name, marks in readings.items()}
    shown = {next(iter(marks)) for marks in readings.values() if len(marks) == 1}
    if any((table[name].dropna() % 1 != 0).any() for name in columns if pd.api.types.is_float_dtype(table[name])):
        shown.add(".")
    numbers = {}
    for name, text in texts.items():
        marks = readings[name]
        if len(marks) == 2 and text.str.contains("[.,]").any():
            marks = shown if decimal_comma or text.str.contains(",").any() else {"."}
        elif len(marks) == 2:
            marks = {"."}
        if len(marks) == 1:
            digits = text.str.replace("[. ']" if marks == {","} else "[, ']", "", regex=True).str.replace(",", ".")
            values = pd.to_numeric(digits.mask(text == ""), errors="coerce")
            if (values.notna() | (text == "")).all():
                numbers[name] = values.astype(float)
    return pd.DataFrame({name: numbers.get(name, table[name]) for name in table}, table.index) if numbers else table


def _texts(table: pd.DataFrame, columns: Sequence[str]) -> list[str]:
    return [name for name in columns if not pd.api.types.is_numeric_dtype(table[name])]


def _cleaned(column: pd.Series) -> pd.Series:
    text = column.str.normalize("NFKC").str.strip().str.replace("\N{MINUS SIGN}", "-")
    return text.mask(text.str.casefold().isin(_GAPS), "")


def _readings(text: pd.Series) -> set[str]:
    """Return the decimal marks with which every cell is a number."""
    forms = {".": _WITH_POINT, ",": _WITH_COMMA}
    return {mark for mark, form in forms.items() if text.str.fullmatch(f"(?:{form}|[-+]?(?i:inf(?:inity)?))").all()}
