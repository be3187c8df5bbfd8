"""The tables that go with label images: class sizes, and the lookup table of names and colours."""

from collections.abc import Iterator, Sequence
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


def lookup_table(names: Sequence[str], colors: Sequence[str]) -> pd.DataFrame:
    """Return the classes as BIDS lists those of a discrete segmentation."""
    return pd.DataFrame({"index": range(1, len(names) + 1), "name": names, "color": colors})


def tables_beside(
    labels_path: filenames.StrPath, record: ImageRecord, table: pd.DataFrame
) -> Iterator[tuple[Path, pd.DataFrame]]:
    """Yield each table that goes with one label file, and its path.

    They are the class sizes, and for NIfTI, which cannot hold names and colours, a BIDS lookup table.
    """
    path, stem = Path(labels_path), filenames.stem(labels_path)
    yield path.with_name(f"{stem}_{table_name(record)}"), table
    if filenames.suffix(path) in filenames.NIFTI:
        classes = table.drop_duplicates("class")
        yield path.with_name(f"{stem}.tsv"), lookup_table(list(classes["name"]), list(classes["color"]))


def write_tables_beside(labels_path: filenames.StrPath, record: ImageRecord, table: pd.DataFrame) -> list[Path]:
    """Write the `tables_beside` a label file, and return their paths."""
    tables = dict(tables_beside(labels_path, record, table))
    refuse_replacing([labels_path, *tables], opened_for(record))
    for path, content in tables.items():
        write_csv(content, path)
    return list(tables)
