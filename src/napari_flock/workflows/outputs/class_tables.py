"""The tables that go with label images: class sizes, and the lookup table of names and colours."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import pandas as pd

from napari_flock.io import filenames
from napari_flock.io.image.record import ImageRecord
from napari_flock.io.sources import opened_for, refuse_replacing
from napari_flock.io.tables.spreadsheet import write_csv

MODEL, LOOKUP = "model.json", "dseg.tsv"
VOLUMES, AREAS = "volumes.csv", "areas.csv"


def table_name(record: ImageRecord) -> str:
    """Return the name of the table of an image's class sizes."""
    return VOLUMES if "Z" in record.axes else AREAS


def lookup_table(names: Mapping[int, str], colors: Mapping[int, str]) -> pd.DataFrame:
    """Return the classes as BIDS lists those of a discrete segmentation."""
    return pd.DataFrame({"index": list(names), "name": list(names.values()), "color": list(colors.values())})


def legend_of(table: pd.DataFrame) -> tuple[dict[int, str], dict[int, str]]:
    """Return the names and the colours of a class table, by class number."""
    names, colors = (dict(zip(table["class"].tolist(), table[part], strict=True)) for part in ("name", "color"))
    return names, colors


def tables_beside(
    labels_path: filenames.StrPath, record: ImageRecord, table: pd.DataFrame
) -> Iterator[tuple[Path, pd.DataFrame]]:
    """Yield each table that goes with one label file, and its path.

    They are the class sizes, and for NIfTI, which cannot hold names and colours, a BIDS lookup table.
    """
    path, stem = Path(labels_path), filenames.stem(labels_path)
    yield path.with_name(f"{stem}_{table_name(record)}"), table
    if filenames.suffix(path) in filenames.NIFTI:
        yield path.with_name(f"{stem}.tsv"), lookup_table(*legend_of(table))


def write_tables_beside(labels_path: filenames.StrPath, record: ImageRecord, table: pd.DataFrame) -> list[Path]:
    """Write the `tables_beside` a label file, and return their paths."""
    tables = dict(tables_beside(labels_path, record, table))
    refuse_replacing([labels_path, *tables], opened_for(record))
    for path, content in tables.items():
        write_csv(content, path)
    return list(tables)
