"""Accuracy and change from file to file, for one pair of label files or for two patterns or folders of them."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from napari_flock.analysis.accuracy import Assessment, assess
from napari_flock.analysis.changes import Change, change
from napari_flock.analysis.class_map import ClassMap
from napari_flock.errors import InputError
from napari_flock.execution import Job
from napari_flock.io import filenames
from napari_flock.io.masks.mask_reading import POLYGON_SUFFIXES
from napari_flock.io.sources import refuse_replacing
from napari_flock.io.tables.spreadsheet import check_table_name, write_csv
from napari_flock.io.writing import write_labels
from napari_flock.workflows.inputs.naming import image_names
from napari_flock.workflows.inputs.pairing import pair
from napari_flock.workflows.inputs.patterns import PathMatch, expand, is_pattern
from napari_flock.workflows.single import without_float_noise

_BESIDE_LABELS = re.compile(r"(^overlays(-\d+)?|_(objects|confidence|probabilities|polygons|outlines))\.")


@dataclass
class Comparisons:
    """The plain summary of each pair that was compared, the message of each that could not be, and their table."""

    summaries: dict[str, str] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)
    table: pd.DataFrame = field(default_factory=pd.DataFrame)
    written: list[Path] = field(default_factory=list)


def assess_files(
    labels: str, reference: str, table: Path | None, maps: Path | None, job: Job, *, overwrite: bool, **options: Any
) -> Comparisons:
    """Score label files; write the ``table``, and the disagreements to the file or folder ``maps``.

    ``options`` are those of `assess`, where ``examples`` may be a pattern too.
    """
    examples = options.pop("examples", None)
    files = _paired(labels, reference, *([examples] if examples else []))

    def compare(paths: list[list[Path]], job: Job) -> Assessment:
        taught = _one(paths[2], examples) if examples and paths[2] else None
        return assess(paths[0][0], _one(paths[1], reference), examples=taught, **options, **job.keywords())

    return _run(files, compare, table, _map_paths(files, maps, "disagreement"), overwrite, job)


def change_files(before: str, after: str, output: Path, job: Job, *, overwrite: bool, match: str) -> Comparisons:
    """Write the table and the map of change into a folder, or under a file's name and beside it."""
    files = _paired(before, after)
    table, maps = output / "change.csv", output
    if output.suffix.lower() in (".csv", ".tsv"):
        suffix = filenames.label_suffix(next(iter(files.values()))[0][0])
        table, maps = output, output.with_suffix(suffix) if len(files) == 1 else output.parent
    elif filenames.suffix(output):
        table = output.with_name(f"{filenames.stem(output)}.csv")

    def compare(paths: list[list[Path]], job: Job) -> Change:
        return change(paths[0][0], _one(paths[1], after), match=match, **job.keywords())

    return _run(files, compare, table, _map_paths(files, maps, "change"), overwrite, job)


def write_class_map(path: Path, classes: ClassMap, job: Job) -> None:
    """Write a map with the names and colours of its classes."""
    write_labels(
        path, classes.record.data, classes.record, names=classes.names, colors=classes.colors, **job.keywords()
    )


def _paired(first: str, *others: str) -> dict[str, list[list[Path]]]:
    """Return, by name, each file of ``first`` and those of the others that belong to it. A plain file serves all."""
    first, others = _as_pattern(first), tuple(map(_as_pattern, others))
    matches = _matches(first)
    columns = [pair(matches, _matches(text)) if is_pattern(text) else [[Path(text)]] * len(matches) for text in others]
    names = image_names([[each.path] for each in matches])
    names = [name.removesuffix("_classes").removesuffix("_dseg") for name in names]
    names = names if len(set(names)) == len(names) else image_names([[each.path] for each in matches])
    return {name: [[each.path], *rest] for name, each, *rest in zip(names, matches, *columns, strict=True)}


def _as_pattern(text: str) -> str:
    """Return the pattern of the files in a folder, unless that is one image."""
    path = Path(text)
    is_plain = filenames.is_folder(path) and not (filenames.is_zarr(path) or filenames.is_dicom(path))
    return str(path / "*") if is_plain else text


def _matches(text: str) -> list[PathMatch]:
    if not is_pattern(text):
        return [PathMatch(Path(text))]
    shapes = [suffix for suffix in POLYGON_SUFFIXES if suffix != ".json" or text.lower().endswith(suffix)]
    found = [each for each in expand(text) if filenames.suffix(each.path) or each.path.suffix.lower() in shapes]
    if found:  # A batch's folder holds more than its labels.
        return [each for each in found if not _BESIDE_LABELS.search(each.path.name)] or found
    raise InputError(f"No file matches {text}.")


def _one(paths: list[Path], pattern: str) -> Path:
    if len(paths) != 1:
        raise InputError(f"{'More than one' if paths else 'No'} file of {pattern} belongs to it.")
    return paths[0]


def _map_paths(files: dict[str, list[list[Path]]], target: Path | None, kind: str) -> dict[str, Path]:
    if target is None:
        return {}
    if filenames.suffix(target):
        if len(files) > 1:
            raise InputError(f"There are {len(files)} maps to write, so give a folder, not {target.name}.")
        return dict.fromkeys(files, target)
    return {
        name: target / f"{f'{name}_' * (len(files) > 1)}{kind}{filenames.label_suffix(paths[0][0])}"
        for name, paths in files.items()
    }


def _run(
    files: dict[str, list[list[Path]]],
    compare: Callable[[list[list[Path]], Job], Assessment | Change],
    table: Path | None,
    maps: dict[str, Path],
    overwrite: bool,
    job: Job,
) -> Comparisons:
    targets, report, tables = [*maps.values(), *filter(None, [table])], Comparisons(), {}
    refuse_replacing(targets, [path for lists in files.values() for paths in lists for path in paths])
    if table is not None and (filenames.suffix(table) or os.path.isdir(table)):  # noqa: PTH112 (a name may be too long)
        raise InputError(f"The table cannot be written as {table.name}: give a name that ends in .csv.")
    check_table_name(table or "")
    for target in targets:
        filenames.refuse_existing(target, overwrite)
    for at, (name, paths) in enumerate(files.items()):
        part = job.part(at / len(files), (at + 1) / len(files))
        try:
            outcome = compare(paths, part.part(0, 0.5))
        except InputError as error:
            if len(files) == 1:
                raise
            report.failures[name] = str(error)
            continue
        report.summaries[name] = outcome.summary()
        tables[name] = outcome.table if isinstance(outcome, Change) else outcome.full_table
        if name in maps:
            maps[name].parent.mkdir(parents=True, exist_ok=True)
            shown = outcome.class_map if isinstance(outcome, Change) else outcome.disagreement
            write_class_map(maps[name], shown, part.part(0.5, 1))
            report.written.append(maps[name])
    if tables:
        joined = pd.concat(tables, names=["image"]).reset_index(level=0, drop=len(files) == 1)
        report.table = without_float_noise(joined.reset_index(drop=True))
        if table is not None:
            table.parent.mkdir(parents=True, exist_ok=True)
            write_csv(report.table, table)
            report.written.append(table)
    return report
