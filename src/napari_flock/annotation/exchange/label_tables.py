"""Reading the answers in a table of labels, whether it is our own export or was typed by a person."""

import re
import unicodedata
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from napari_flock.annotation.exchange.label_cells import UnclearTable, split_cells
from napari_flock.errors import InputError
from napari_flock.io.tables.spreadsheet import unguard
from napari_flock.io.tables.table_reading import (
    NAMELESS,
    PATH_COLUMNS,
    column_key,
    find_column,
    find_path_column,
    image_paths,
    listed,
    names_a_picture,
    read_table,
)

_PATHS = ("relativepath", *PATH_COLUMNS, "imageid", "imagefile", "picture", "photo")
_LABELS = ("label", "labels", "labelname", "class", "classname", "category", "phenotype", "tag", "annotation")
_SCORES = ("score", "confidence", "probability")
_ANSWERS = ("answer", "yesno", "mark", "marked", "present", "positive")
# Columns that are about an image or its labelling, and so are never taken for its labels unasked.
_INCIDENTAL = re.compile(
    r"(notes?|comments?|remarks?|unnamed\d+|id|index|annotator|annotationid|user|date|(created|updated)at|leadtime"
    r"|width|height|source|time|flag|score|answer)"
)
_OWN_HEADER = ["path", "label", "source", "score", "time", "flag"]
_YES = ("yes", "y", "true", "1", "1.0", "x", "✓", "✔")
_NO = ("no", "n", "false", "0", "0.0")
_MEANINGS = {
    **dict.fromkeys(_YES, (1, False)),
    **dict.fromkeys(_NO, (0, False)),
    "predicted yes": (1, True),
    "predicted no": (0, True),
}
_NO_ANSWER = ("", "changed", "na", "n/a", "#n/a", "nan", "-")
_PERSON = ("person", "human", "user", "manual")
_MODEL = ("model", "predicted", "prediction", "auto", "automatic", "machine")


class Columns(NamedTuple):
    """What a person has said of how a table is to be read; see `Annotator.import_csv`."""

    path: str | None = None
    labels: Sequence[str] = ()
    separator: str | None = None
    given_by: str | None = None


def read_label_table(path: Path, path_column: str | None = None) -> pd.DataFrame:
    """Return a table's cells as they were written. Without a header, its columns are "Column 1" and so on."""
    table = read_table(path, key=(column_key(path_column), *_PATHS) if path_column else _PATHS, may_lack_header=True)
    unused = [name for name in table if name.startswith(NAMELESS) and (table[name] == "").all()]
    table = table.drop(columns=unused).rename(columns=unguard)
    if not table.columns.is_unique or table.empty:
        raise InputError(f"{path.name} has no rows with an image and a label.")
    return table.apply(_unguarded)


def guess_columns(table: pd.DataFrame, key: str | None = None) -> Columns:
    """Return the columns of paths and labels, each only if there is no doubt about it."""
    key = key or find_path_column(table, _PATHS)
    folder = image_paths(table, key)[1] if key else None
    others = [name for name in table if name not in (key, folder)]
    label = find_column(others, _LABELS)
    if label is not None and not _is_ticks(table, label):
        return Columns(key, [label])
    if (
        find_column(others, ["source"])
        and find_column(others, ["time"])
        and not all(_is_ticks(table, n) for n in others)
    ):
        return Columns(key)  # An export that has lost its column of labels.
    ticks = [name for name in others if _is_ticks(table, name) and not name.startswith(("Unnamed: ", NAMELESS))]
    rest = [name for name in others if name not in ticks and _may_be_labels(table[name])]
    if ticks and not rest:
        return Columns(key, [name for name in ticks if not _is_numbering(table[name])] or ticks)
    answered = [name for name in ticks if (table[name] != "").any()]
    return Columns(key, rest if len(rest) == 1 and not answered else [])


def read_answers(path: Path, chosen: Columns, known: Collection[str]) -> tuple[pd.DataFrame, dict[str, str], list[str]]:
    """Return a row for each answer in a table, what each column that was used was taken for, and the other columns.

    The rows are indexed by their row in the table. Their columns are key (the path as written), label, answer (1 or
    0), predicted, score, time (Unix, or -1), changed (it was about other content), missing, verbatim (the label is
    as we wrote it) and problem ("" if none). ``known`` are the project's labels.
    """
    if chosen.given_by not in (None, "person", "model"):
        raise InputError(f"Labels are given by “person” or “model”, not by “{chosen.given_by}”.")
    table = read_label_table(path, chosen.path)
    key, labels = guess_columns(table, chosen.path and _named(table, chosen.path, path))[:2]
    labels = list(dict.fromkeys(_named(table, name, path) for name in chosen.labels)) or labels
    if key is None:
        raise UnclearTable(
            f"{path.name} has no column named “path” that names each image. "
            f"Choose the path column among {listed(table)}."
        )
    if table.shape[1] == 1:
        raise InputError(f"{path.name} has only paths. It needs a column named “label” too.")
    if not labels or key in labels:
        raise UnclearTable(
            f"{path.name} has no column named “label”, nor only columns of yes and no. Choose the label column among "
            f"{listed(name for name in table if name != key)}."
        )
    keys, folder = image_paths(table, key)
    used, parts = dict.fromkeys(filter(None, (folder, key)), "the path"), []
    # Columns that differ only in letter case are labels of their own, as we export them.
    alike = len({name.casefold().rstrip(".") for name in labels}) < len(labels)
    for name in labels:
        if _is_ticks(table, name):
            used[name], words = "yes or no for that label", _folded(table[name])
            rows = _answers(keys, pd.Series(name, table.index), words)[~words.isin(_NO_ANSWER)].assign(verbatim=alike)
            parts.append(rows.assign(predicted=rows["predicted"] | (chosen.given_by == "model")))
        else:
            used[name] = "the label"
            parts.append(_long(table, keys, name, chosen, known, used, path))
    return pd.concat(parts), used, [name for name in table if name not in used]


def _named(table: pd.DataFrame, name: str, path: Path) -> str:
    if (found := name if name in table else find_column(table, [column_key(name)])) is None:
        raise UnclearTable(f"{path.name} has no column “{name}”. It has {listed(table)}.")
    return found


def _is_ticks(table: pd.DataFrame, name: str) -> bool:
    """Tell whether a column holds answers. One with a few slips still does, and the slips are reported."""
    words = _folded(table[name])
    given = words[~words.isin(_NO_ANSWER)]
    if column_key(name) in _LABELS or name.startswith(NAMELESS):  # Such a column's 0 and 1 are classes.
        return bool(given.isin(_MEANINGS).all() and given.str.contains("yes|no").any())
    slips = given[~given.isin(_MEANINGS)]
    return slips.empty or (len(slips) < 0.4 * len(given) and not slips.str.isdecimal().any())


def _is_numbering(column: pd.Series) -> bool:
    return bool(_INCIDENTAL.fullmatch(column_key(column.name)) and column.isin(["", "0", "1"]).all())


def _may_be_labels(column: pd.Series) -> bool:
    measured = column.str.fullmatch(r"[-+]?\d*[.,]\d*[1-9]\d*(e[-+]?\d+)?", case=False).any()
    return not (
        measured or _INCIDENTAL.fullmatch(column_key(column.name)) or column.head(50).map(names_a_picture).all()
    )


def _long(
    table: pd.DataFrame,
    keys: pd.Series,
    label: str,
    chosen: Columns,
    known: Collection[str],
    used: dict[str, str],
    path: Path,
) -> pd.DataFrame:
    """Read a column of labels' names with the columns that say more of each row, and add those to ``used``."""
    if (table[label] == "").all():
        raise InputError(f"Column “{label}” of {path.name} is empty, so there are no labels to import.")
    others = [name for name in table if name not in used and name not in chosen.labels]
    answer, source, score, time, flag = (
        find_column([name for name in table if name in others or used.get(name) == f"the {names[0]}"], names)
        for names in (_ANSWERS, ["source"], _SCORES, ["time"], ["flag"])
    )
    if answer is None and not chosen.labels:
        for name in others:
            if name != score and _is_ticks(table, name) and _folded(table[name]).isin(_NO).any():
                raise UnclearTable(
                    f"Column “{name}” of {path.name} holds yes and no. If it says whether the image has the label, "
                    f"rename it to “answer”; if not, choose “{label}” as the label column."
                )
    rows = _answers(keys, table[label], table[answer] if answer else pd.Series("yes", table.index))
    rows.loc[table[answer] == "" if answer else [], "problem"] = "Its answer is empty."
    sources = _folded(table[source]) if source else pd.Series("", table.index)
    if sources.isin([*_PERSON, *_MODEL]).any():
        rows["predicted"] |= sources.isin(_MODEL)
        rows.loc[~sources.isin([*_PERSON, *_MODEL]), "problem"] = "Its source is neither “person” nor “model”."
        rows["verbatim"] = answer is not None
    elif score and (table[score] != "").any() and chosen.given_by is None:
        raise UnclearTable(
            f"{path.name} has scores in “{score}” but does not say which rows are predictions. Say whether a person or "
            "a model gave the labels, or add a column “source” with “person” or “model” in each row."
        )
    else:
        source, rows["predicted"] = None, rows["predicted"] | (chosen.given_by == "model")
    if score:
        rows["score"] = pd.to_numeric(_folded(table[score]).str.replace(",", "."), errors="coerce").astype(float)
        rows.loc[~rows["score"].between(0, 1), "score"] = np.nan
    if time:
        moments = pd.to_datetime(table[time], format="ISO8601", utc=True, errors="coerce").dt.as_unit("s")
        seconds = (moments - pd.Timestamp(0, unit="s", tz="UTC")).dt.total_seconds()
        rows["time"] = seconds.where(seconds.between(0, 2**33), -1).astype(np.int64)
    if flag:
        rows["changed"] = _folded(table[flag]) == "changed"
        rows.loc[_folded(table[flag]) == "missing", "missing"] = True
    roles = {"answer": answer, "source": source, "score": score, "time": time, "flag": flag}
    used |= {name: f"the {role}" for role, name in roles.items() if name}
    is_export = chosen.separator is None and {column_key(name) for name in table} >= set(_OWN_HEADER)
    return _one_label_each(rows[rows["label"] != ""], "" if is_export else chosen.separator, known)


def _one_label_each(rows: pd.DataFrame, separator: str | None, known: Collection[str]) -> pd.DataFrame:
    cells = split_cells(rows["label"].unique(), separator, set(known))
    if all(labels == [cell] for cell, labels in cells.items()):
        return rows
    unread = rows["label"].isin([cell for cell, labels in cells.items() if labels is None])
    lists = rows["label"].astype(object).map(lambda cell: [cell] if cells[cell] is None else cells[cell])
    rows = rows.assign(label=lists, problem=rows["problem"].mask(unread, "Its cell holds more than a list of labels."))
    return rows.explode("label").dropna(subset="label").astype({"label": str})


def _answers(keys: pd.Series, labels: pd.Series, words: pd.Series) -> pd.DataFrame:
    folded = _folded(words)
    rows = pd.DataFrame({"key": keys, "label": labels})
    rows["answer"] = folded.isin([word for word, (answer, _) in _MEANINGS.items() if answer]).astype(np.int8)
    rows["predicted"] = folded.isin([word for word, (_, predicted) in _MEANINGS.items() if predicted])
    rows["problem"] = ("“" + words + "” is neither yes nor no.").where(~folded.isin(_MEANINGS), "")
    return rows.assign(score=np.nan, time=-1, changed=False, missing=False, verbatim=False)


def _folded(column: pd.Series) -> pd.Series:
    """Return the cells as we would spell them: in lower case, with plain letters and spaces, and no full stop."""
    codes, cells = pd.factorize(column)
    plain = [" ".join(unicodedata.normalize("NFKC", cell).casefold().split()).rstrip(".") for cell in cells]
    return pd.Series(pd.array(plain, "string").take(codes), column.index)


def _unguarded(column: pd.Series) -> pd.Series:
    guarded = column.str.startswith("'")
    return column.mask(guarded, column[guarded].map(unguard)) if guarded.any() else column
