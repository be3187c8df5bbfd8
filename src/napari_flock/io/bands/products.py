"""What a Sentinel-2 or Landsat product says about the values in its band files.

GDAL applies neither product's scale. It reads their metadata only from a whole Sentinel-2 product, or beside a
Landsat band of level 1, so they are read here, for bands that were copied or clipped too.
"""

import json
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from os.path import abspath, isfile
from pathlib import Path
from xml.etree import ElementTree

from napari_flock.errors import InputError
from napari_flock.io.image.lazy import reading
from napari_flock.io.image.spectra import SENSORS, STORED, plain_name

SURFACE, TOP = "surface reflectance", "top-of-atmosphere reflectance"

_LANDSAT = re.compile(
    r"(?<![A-Z])L(?P<sensor>[COTEM])(?:0(?P<satellite>\d)_(?:(?P<level>L[12])[A-Z]{2}|CU|AK|HI)_\d{6}_\d{8}"
    r"(?:_\d{8}_(?P<collection>\d\d)(?:_(?:T1|T2|RT))?)?|(?P<early>\d)\d{13}[A-Z]{3}\d\d)",
    re.IGNORECASE,
)
_SENTINEL = re.compile(r"T\d\d[A-Z]{3}_(?P<time>\d{8}T\d{6})", re.IGNORECASE)
_SAFE = re.compile(r"S2[A-D]_MSI(?P<level>L1C|L2A)_(?P<time>\d{8}T\d{6})_N(?P<baseline>\d{4})", re.IGNORECASE)
_SENTINEL_ORDER = ("b1", "b2", "b3", "b4", "b5", "b6", "b7", "b8", "b8a", "b9", "b10", "b11", "b12")
_FIRST_DAY_WITH_OFFSET = "20220125"  # Baseline 04.00. Earlier days exist both without it and, reprocessed, with it.
_FOLDERS_UP = 5  # From a band in GRANULE/<tile>/IMG_DATA/R10m to its product's folder.
# Scale, offset and unit of Landsat's level 2, by collection and by the word before the band's number.
_LEVEL_2 = {
    ("02", "SR"): (2.75e-5, -0.2, SURFACE),
    ("02", "ST"): (0.00341802, 149.0, "kelvin"),
    ("01", "SR"): (1e-4, 0.0, SURFACE),
    ("01", "TOA"): (1e-4, 0.0, TOP),
    ("01", "BT"): (0.1, 0.0, "kelvin at the sensor"),
}


@dataclass(frozen=True)
class Calibration:
    """``real value = stored value * scale + offset``, in ``unit``. ``note`` says what had to be assumed."""

    scale: float
    offset: float
    unit: str
    fill: int = 0
    note: str | None = None


def sensor_of(path: Path, *, is_band: bool = True) -> str | None:
    """Return the key in `SENSORS` of the instrument that a file's name, or the product around a band file, shows."""
    if found := _LANDSAT.search(path.name):
        satellite = int(found["satellite"] or found["early"])
        if found["sensor"].upper() == "M":
            return "MSS 1-3" if satellite <= 3 else "MSS 4-5"
        return "OLI" if satellite >= 8 else "TM"
    if path.name.startswith(("HLS.L30.", "HLS.S30.")):
        return "OLI" if "L30" in path.name else "MSI"
    is_named = _SENTINEL.search(path.name) or _SAFE.search(path.name)
    return "MSI" if is_named or (is_band and (_safe_name(path) or metadata_file(path))) else None


def metadata_file(path: Path) -> Path | None:
    """Return the metadata of the product to which a band file belongs, from its folder or one above."""
    if found := _LANDSAT.search(path.name):
        names = [found[0] + end for end in ("_MTL.txt", "_MTL.TXT", "_mtl.txt", "_MTL.xml", "_MTL.json")]
    else:
        names = ["MTD_MSIL2A.xml", "MTD_MSIL1C.xml"]
    for depth, folder in enumerate(_folders(path)):
        for file in filter(isfile, (folder / name for name in names)):
            if found or _describes(file, path, depth):
                return file
    return None


def calibration_of(path: Path, band: str) -> Calibration | None:
    """Return how the file of ``band`` turns into reflectance or temperature; None if it is of no known product."""
    sensor, band = sensor_of(path), plain_name(band)
    if sensor is None or band not in SENSORS[sensor] or path.name.startswith("HLS."):
        return None
    metadata = metadata_file(path)
    with reading(metadata or path):
        if found := _LANDSAT.search(path.name):
            return _landsat(path, found, band, metadata)
        return _sentinel(metadata, band) if metadata else _sentinel_by_name(path)


def _folders(path: Path) -> list[Path]:
    return list(Path(abspath(path)).parents)[:_FOLDERS_UP]  # noqa: PTH100 (a link keeps its own name and place)


def _describes(metadata: Path, path: Path, depth: int) -> bool:
    """Whether Sentinel-2 metadata are this band's: they all have one name, and dates get copied into one folder."""
    own = _SENTINEL.search(path.name)
    if own is None:
        return bool(re.match(r"B\d[\dA](?![A-Z\d])", path.name)) and (depth <= 1 or "GRANULE" in path.parts)
    with reading(metadata):
        if own["time"].encode() in metadata.read_bytes():
            return True
    others = (_SENTINEL.search(file.name) for file in metadata.parent.glob("*/" * depth + "*T*_B*"))
    return all(other["time"] == own["time"] for other in others if other)


def _sentinel(metadata: Path, band: str) -> Calibration:
    is_surface, root = "L2A" in metadata.name, ElementTree.parse(metadata)
    tags = ("BOA_QUANTIFICATION_VALUE", "L2A_BOA_QUANTIFICATION_VALUE") if is_surface else ("QUANTIFICATION_VALUE",)
    steps = next(filter(None, (root.findtext(f".//{{*}}{tag}") for tag in tags)), None)
    if steps is None:
        raise InputError(f"{metadata} has no {tags[0]}, so the bands' scale is unknown. Download it again.")
    tag = "BOA_ADD_OFFSET" if is_surface else "RADIO_ADD_OFFSET"
    offset = root.findtext(f".//{{*}}{tag}[@band_id='{_SENTINEL_ORDER.index(band)}']") or 0
    return Calibration(1 / float(steps), float(offset) / float(steps), SURFACE if is_surface else TOP)


def _safe_name(path: Path) -> re.Match[str] | None:
    own = _SENTINEL.search(path.name)
    names = (_SAFE.search(each.name) for each in (path, *_folders(path)))
    return next((name for name in names if name and (own is None or own["time"] == name["time"])), None)


def _sentinel_by_name(path: Path) -> Calibration:
    if product := _safe_name(path):
        offset = -0.1 if product["baseline"] >= "0400" else 0.0
        return Calibration(1e-4, offset, SURFACE if product["level"].upper() == "L2A" else TOP)
    absent = "The product's MTD_MSIL2A.xml or MTD_MSIL1C.xml was not found"
    if (own := _SENTINEL.search(path.name)) and own["time"] >= _FIRST_DAY_WITH_OFFSET:
        unit = SURFACE if re.search(r"_\d0m", path.name) else "reflectance"
        return Calibration(
            1e-4, -0.1, unit, note=f"{absent}. Bands of this date have an offset of 1000; it was removed."
        )
    return Calibration(1, 0, STORED, note=f"{absent}, so values are as stored, with or without an offset of 1000.")


def _landsat(path: Path, name: re.Match[str], band: str, metadata: Path | None) -> Calibration | None:
    number, satellite = band[1:].upper(), int(name["satellite"] or name["early"])
    said = _entries(metadata) if metadata else {}

    def terms(group: str, quantity: str, ending: str = number) -> tuple[float, float] | None:
        values = next((values for title, values in said.items() if title.endswith(group)), {})
        scale, offset = (values.get(f"{quantity}_{term}_BAND_{ending}", "NULL") for term in ("MULT", "ADD"))
        return None if "NULL" in (scale, offset) else (float(scale), float(offset))

    if word := re.search(r"_(SR|ST|TOA|BT)_B", path.name.upper()):
        collection = name["collection"] or ("01" if name["early"] else "02" if word[1] == "ST" else "")
        if (collection, word[1]) not in _LEVEL_2:
            return None
        scale, offset, unit = _LEVEL_2[collection, word[1]]
        if word[1] == "SR":
            scale, offset = terms("SURFACE_REFLECTANCE_PARAMETERS", "REFLECTANCE") or (scale, offset)
        elif word[1] == "ST":
            scale, offset = terms("SURFACE_TEMPERATURE_PARAMETERS", "TEMPERATURE", f"ST_B{number}") or (scale, offset)
        return Calibration(scale, offset, unit, -9999 if collection == "01" else 0)
    if (name["level"] or "L1").upper() != "L1":
        return None

    sun = next((float(values["SUN_ELEVATION"]) for values in said.values() if "SUN_ELEVATION" in values), 0.0)
    if sun > 0 and (found := terms("RADIOMETRIC_RESCALING", "REFLECTANCE")):
        sine = math.sin(math.radians(sun))
        return Calibration(found[0] / sine, found[1] / sine, TOP)
    if found := terms("RADIOMETRIC_RESCALING", "RADIANCE"):
        return Calibration(*found, "radiance in W/(m² sr µm)")
    absent = f"{metadata.name} gives no scale" if metadata else f"{name[0]}_MTL.txt was not found"
    if satellite < 8:  # Their gains change from scene to scene.
        return Calibration(1, 0, f"{STORED} of Landsat {satellite}", note=f"{absent}, so values are as stored.")
    if SENSORS["OLI"][band].startswith("thermal"):
        return Calibration(1, 0, f"{STORED} of Landsat {satellite}")
    note = f"{absent}, so reflectance is not corrected for the height of the sun."
    return Calibration(2e-5, -0.1, f"{TOP} under an unknown sun", note=note)


def _entries(metadata: Path) -> dict[str, dict[str, str]]:
    """Return the values in each group of an MTL file. Levels 1 and 2 use the same keys, in different groups."""
    if metadata.suffix == ".xml":
        return {
            group.tag: {each.tag: each.text or "" for each in group} for group in ElementTree.parse(metadata).getroot()
        }
    if metadata.suffix == ".json":
        return dict(*json.loads(metadata.read_bytes()).values())
    groups = dict(_groups(metadata.read_text("utf-8-sig", "replace")))
    if not any(title.endswith("METADATA_FILE") for title in groups):
        raise InputError(
            f"{metadata} is cut short or is no MTL file, so the bands' scale is unknown. Download it again."
        )
    return groups


def _groups(text: str) -> Iterator[tuple[str, dict[str, str]]]:
    values: dict[str, str] = {}
    for key, value in re.findall(r'^\s*(\w+)\s*=[ \t]*"?(.*?)"?[ \t]*$', text, re.MULTILINE):
        values[key] = value
        if key == "END_GROUP":
            yield value, values
            values = {}
