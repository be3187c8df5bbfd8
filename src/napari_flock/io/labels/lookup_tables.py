"""The names and colours of classes, from a table that lies beside a label file."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from napari_flock.errors import InputError
from napari_flock.io import filenames
from napari_flock.io.image.lazy import reading
from napari_flock.io.tables.spreadsheet import unguard
from napari_flock.io.tables.table_reading import find_column, read_table

_CODE_COLUMNS = ("index", "value", "code", "classid", "classvalue", "labelid", "id", "class", "label", "number")
_NAME_COLUMNS = ("name", "classname", "classnames", "labelname", "class", "label", "category", "description")
_PLACE_COLUMNS = ("x", "axis0", "centroid0", "centroidx", "lon", "longitude")
_MOST_BYTES = 4 << 20  # Sixty letters for each of the most classes.
_BIDS_DEPTH = 4  # A file in sub-01/ses-1/anat may take its table from those three folders, or from the dataset's.
_NUMBER = re.compile(r"\+?[0-9]+([.,][0-9]*)?([eE]\+?[0-9]+)?")
_RGB = r"(?P<red>\d+)\s+(?P<green>\d+)\s+(?P<blue>\d+)"
_LINES = (
    re.compile(rf'(?P<value>\d+)\s+{_RGB}\s+[\d.]+\s+\d\s+\d\s+"(?P<name>.*)"'),  # ITK-SNAP
    re.compile(rf"(?P<value>\d+)\s+{_RGB}(?:\s+\d+)?(?:\s+(?P<name>.*))?"),  # The .clr of ArcGIS and QGIS
    re.compile(rf"(?P<value>\d+)\s+(?P<name>\S+)\s+{_RGB}(?:\s+\d+)?"),  # FreeSurfer and 3D Slicer
)


@dataclass(frozen=True)
class ClassKey:
    """The name, and the colour as ``"#rrggbb"``, of each class number for which a source gives one.

    ``found_by`` is that of the model, if Flock found the classes.
    """

    names: dict[int, str] = field(default_factory=dict)
    colors: dict[int, str] = field(default_factory=dict)
    found_by: str | None = None

    def over(self, other: "ClassKey") -> "ClassKey":
        """Return this key, with what it lacks taken from ``other``."""
        return ClassKey(other.names | self.names, other.colors | self.colors, self.found_by or other.found_by)


def hex_color(parts: Iterable[Any]) -> str:
    """Return red, green and blue from 0 to 255 as ``"#rrggbb"``. An alpha after them is dropped."""
    return "#" + bytes(min(255, max(0, round(float(part)))) for part in parts)[:3].hex()


def key_of_rows(rows: Iterable[Mapping[str, Any]]) -> ClassKey:
    """Return the classes of a table's rows, by the usual names of its columns. Rows with no number are passed over."""
    key = ClassKey()
    for row in rows:
        cells = {name: text for name, cell in row.items() if (text := str(cell).strip()) not in ("", "None", "n/a")}
        numbers = {name: float(cell.replace(",", ".")) for name, cell in cells.items() if _NUMBER.fullmatch(cell)}
        numbers = {name: number for name, number in numbers.items() if number.is_integer()}
        if (column := find_column(numbers, _CODE_COLUMNS)) is None:
            continue
        code = int(numbers[column])
        if name := find_column(cells.keys() - {column}, _NAME_COLUMNS):
            key.names[code] = unguard(cells[name])
        rgb = [find_column(numbers, (word, word[0])) for word in ("red", "green", "blue")]
        color = cells.get(find_column(cells, ("color", "colour", "hex")) or "", "")
        if found := re.fullmatch("#?([0-9a-f]{6})(?:[0-9a-f]{2})?", color.lower()):
            key.colors[code] = f"#{found[1]}"
        elif all(rgb):
            key.colors[code] = hex_color(numbers[str(part)] for part in rgb)
    return key


def own_tables(path: Path) -> list[Path]:
    """Return the files that are named after a label file and may list its classes, the most telling first."""
    endings = (".tsv", ".csv", ".qml", ".ctbl", ".label", ".lut", ".txt", "_lut.txt", "_LUT.txt", ".clr")
    names = [*(filenames.stem(path) + ending for ending in endings), f"{path.name}.vat.dbf", f"{path.name}.clr"]
    return list(filter(os.path.isfile, map(path.with_name, names)))


def shared_tables(path: Path) -> Iterator[Path]:
    """Yield the ``dseg.tsv`` files that hold for a label file of a batch or a BIDS dataset, the nearest first."""
    *entities, kind = filenames.stem(path).split("_")
    if kind in ("dseg", "classes"):
        for folder in path.absolute().parents[:_BIDS_DEPTH]:
            tables = sorted(folder.glob("*dseg.tsv"), key=lambda table: -len(table.name))
            yield from (table for table in tables if set(table.stem.split("_")) <= {*entities, "dseg"})


def read_lookup(path: Path) -> ClassKey:
    """Read a lookup table. One that lists no classes, or lists points or objects, gives an empty key."""
    ending = path.suffix.lower()
    with reading(path):
        if path.stat().st_size > _MOST_BYTES:
            raise InputError(f"A table of classes takes at most {_MOST_BYTES >> 20} MB, and {path.name} is larger.")
        if ending in (".tsv", ".csv"):
            table = read_table(path, key=_CODE_COLUMNS)
            return ClassKey() if find_column(table, _PLACE_COLUMNS) else key_of_rows(table.to_dict("records"))
        if ending == ".qml":
            return key_of_rows(entry.attrib for entry in ElementTree.parse(path).iter("paletteEntry"))
        if ending == ".dbf":
            import pyogrio

            meta, _, _, columns = pyogrio.raw.read(path, read_geometry=False)
            return key_of_rows(dict(zip(meta["fields"], row, strict=True)) for row in zip(*columns, strict=True))
        lines = map(str.strip, path.read_text("utf-8-sig").splitlines())
        matches = (next(filter(None, (form.fullmatch(line) for form in _LINES)), None) for line in lines)
        return key_of_rows(match.groupdict() for match in matches if match)
