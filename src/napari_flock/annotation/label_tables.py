"""Reading the answers in a table of labels, whether it is our own export or was typed by a person."""

from pathlib import Path

import numpy as np
import pandas as pd

from napari_flock.errors import InputError
from napari_flock.io.spreadsheet import unguard
from napari_flock.io.tables import PATH_COLUMNS, find_column, names_a_picture, read_table

_PATHS = ("relativepath", *PATH_COLUMNS, "imageid", "imagefile", "picture", "photo")
_LABELS = ("label", "labels", "labelname", "class", "classname", "category", "phenotype", "tag", "annotation")
_ANSWERS = ("answer", "yesno", "mark", "marked", "present", "positive")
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


def read_answers(path: Path) -> pd.DataFrame:
    """Return a row for each answer in a table, indexed by its row there.

    The columns are key (the path as written), label, answer (1 or 0), predicted, score, time (Unix, or -1),
    changed (it was about other content), verbatim (the label is as we wrote it) and problem ("" if none).
    """
    table = read_table(path, key=_PATHS)
    if any(map(names_a_picture, table.columns)):  # There is no header.
        if table.shape[1] != 2:
            raise InputError(f"{path.name} needs a first row that names its columns, such as: path,label")
        first = pd.DataFrame([table.columns], [table.index.min() - 1 if len(table) else 1], table.columns)
        table = pd.concat([first, table]).set_axis(["path" if names_a_picture(c) else "label" for c in table], axis=1)
    if not table.columns.is_unique or table.empty:
        raise InputError(f"{path.name} has no rows with an image and a label.")
    table = table.rename(columns=unguard).apply(_unguarded)
    pictured = [name for name in table if table[name].head(50).map(names_a_picture).mean() > 0.5]
    key = find_column(pictured, _PATHS) or next(iter(pictured), None) or find_column(table, _PATHS)
    if key is None:
        raise InputError(f"{path.name} needs a column named “path” that names each image. It has {_listed(table)}.")
    others = [name for name in table if name != key]
    ticks = [name for name in others if table[name].str.casefold().isin([*_MEANINGS, *_NO_ANSWER]).all()]
    label = find_column(others, _LABELS)
    if label is not None and not (label in ticks and table[label].str.casefold().str.contains("yes|no").any()):
        return _long(table, key, label, ticks, path)
    if ticks and not (find_column(others, ["source"]) and find_column(others, ["time"]) and len(ticks) < len(others)):
        return _wide(table, key, others, ticks)
    if len(others) == 1:
        return _long(table, key, others[0], ticks, path)
    raise InputError(
        f"{path.name} needs a column named “label”, or a column of yes and no for each label. It has {_listed(table)}."
    )


def _long(table: pd.DataFrame, key: str, label: str, ticks: list[str], path: Path) -> pd.DataFrame:
    if (table[label] == "").all():
        raise InputError(f"Column “{label}” of {path.name} is empty, so there are no labels to import.")
    answer, source, score, time, flag = (
        find_column(table, names) for names in (_ANSWERS, ["source"], ["score"], ["time"], ["flag"])
    )
    if answer is None:
        for name in ticks:
            if name not in (label, score) and table[name].str.casefold().isin(_NO).any():
                raise InputError(
                    f"Column “{name}” of {path.name} holds yes and no. If it says whether the image has the label, "
                    "rename it to “answer”; if not, remove it."
                )
    rows = _answers(table[key], table[label], table[answer] if answer else pd.Series("yes", table.index))
    rows.loc[table[answer] == "" if answer else [], "problem"] = "Its answer is empty."
    sources = table[source].str.casefold() if source else pd.Series("", table.index)
    if sources.isin([*_PERSON, *_MODEL]).any():
        rows["predicted"] |= sources.isin(_MODEL)
        rows.loc[~sources.isin([*_PERSON, *_MODEL]), "problem"] = "Its source is neither “person” nor “model”."
        rows["verbatim"] = answer is not None
    elif score and (table[score] != "").any():
        raise InputError(
            f"{path.name} has scores but does not say which rows are predictions. Add a column “source” with "
            f"“person” or “model” in each row, or remove “{score}” if a person gave every label."
        )
    if score:
        rows["score"] = pd.to_numeric(table[score].str.replace(",", "."), errors="coerce").astype(float)
        rows.loc[~rows["score"].between(0, 1), "score"] = np.nan
    if time:
        moments = pd.to_datetime(table[time], format="ISO8601", utc=True, errors="coerce").dt.as_unit("s")
        seconds = (moments - pd.Timestamp(0, unit="s", tz="UTC")).dt.total_seconds()
        rows["time"] = seconds.where(seconds.between(0, 2**33), -1).astype(np.int64)
    if flag:
        rows["changed"] = table[flag].str.casefold() == "changed"
        rows.loc[table[flag].str.casefold() == "missing", "missing"] = True
    return rows[rows["label"] != ""]


def _wide(table: pd.DataFrame, key: str, others: list[str], ticks: list[str]) -> pd.DataFrame:
    parts = []
    for name in others:
        words = table[name].str.casefold()
        given = ~words.isin(_NO_ANSWER)
        # A column of answers with a few slips is still one, and the slips are reported.
        if not name.startswith("Unnamed: ") and (name in ticks or words[given].isin(_MEANINGS).mean() > 0.6):
            parts.append(_answers(table[key], pd.Series(name, table.index), words)[given].assign(verbatim=True))
    return pd.concat(parts or [_answers(*[table[key].iloc[:0]] * 3)])


def _answers(keys: pd.Series, labels: pd.Series, words: pd.Series) -> pd.DataFrame:
    folded = words.str.casefold()
    rows = pd.DataFrame({"key": keys, "label": labels})
    rows["answer"] = folded.isin([word for word, (answer, _) in _MEANINGS.items() if answer]).astype(np.int8)
    rows["predicted"] = folded.isin([word for word, (_, predicted) in _MEANINGS.items() if predicted])
    rows["problem"] = ("“" + words + "” is neither yes nor no.").where(~folded.isin(_MEANINGS), "")
    return rows.assign(score=np.nan, time=-1, changed=False, missing=False, verbatim=False)


def _unguarded(column: pd.Series) -> pd.Series:
    guarded = column.str.startswith("'")
    return column.mask(guarded, column[guarded].map(unguard)) if guarded.any() else column


def _listed(table: pd.DataFrame) -> str:
    return ", ".join(f"“{name}”" for name in table.columns[:8])
