"""Channel names and pixel size, as OME, ImageJ, slide scanners and TIFF's own tags give them."""

import math
import re
from dataclasses import replace
from typing import Any
from xml.etree import ElementTree

from napari_flock.io.image.geometry import SECONDS, Geometry, calibration, length_unit

_ORIENTATION = 274
_MICRONS_BY_RESOLUTION_UNIT = {2: 25400.0, 3: 10000.0, 4: 1000.0, 5: 1.0}
_SCREEN_DOTS = (72, 96)  # To the inch: what programs write that know no size.
_COARSEST_MICRONS = 10.0  # 2,540 dots to the inch, which is finer than pictures are ever prepared for print.


def description(tiff: Any, index: int, axes: str) -> tuple[tuple[str, ...] | None, Geometry, tuple[str, ...]]:
    """Return the channel names, geometry and notes of a series that has these axes."""
    series = tiff.series[index]
    page, notes = series.keyframe, []
    imagej = (tiff.imagej_metadata or {}) if not tiff.is_ome else {}
    if series.kind == "ome":
        names, geometry = _ome_metadata(tiff.ome_metadata, index, axes)
    elif found := re.match(r"(?s)Aperio.*?\|\s*MPP\s*=\s*([0-9]*[.,]?[0-9]+)", page.description):
        sizes = [float(found[1].replace(",", ".")) * (axis != "Z") for axis in axes if axis in "ZYX"]
        names, geometry = None, calibration(sizes, ["µm"] * len(sizes))
    else:
        names, geometry = _imagej_names(imagej, axes), _resolution(page, imagej, axes)
        if "Z" in axes and geometry.unit and "spacing" not in imagej:
            notes.append(f"The file gives no distance between slices, which to ImageJ means 1 {geometry.unit}.")
    turn = page.tags.valueof(_ORIENTATION, 1)
    return names, geometry if turn == 1 else replace(geometry, exif_orientation=int(turn)), tuple(notes)


def named_files(xml: str | None) -> list[str]:
    """Return the names of the files in which an OME description says that planes lie."""
    if not xml or "FileName" not in xml:
        return []
    names = (part.get("FileName") for part in ElementTree.fromstring(xml).iterfind(".//{*}TiffData/{*}UUID"))
    return list(dict.fromkeys(filter(None, names)))


def _ome_metadata(xml: str, index: int, axes: str) -> tuple[tuple[str, ...] | None, Geometry]:
    pixels = ElementTree.fromstring(xml).findall("{*}Image/{*}Pixels")[index]
    names = tuple(channel.get("Name", "") for channel in pixels.findall("{*}Channel"))
    spatial = [axis for axis in axes if axis in "ZYX"]
    sizes = [float(pixels.get(f"PhysicalSize{axis}", 0)) for axis in spatial]
    units = [length_unit(pixels.get(f"PhysicalSize{axis}Unit", "µm")) for axis in spatial]
    step = float(pixels.get("TimeIncrement", 0)) * SECONDS.get(pixels.get("TimeIncrementUnit", "s"), 0)
    return names, calibration(sizes, units, step)


def _imagej_names(imagej: dict[str, Any], axes: str) -> tuple[str, ...] | None:
    labels = imagej.get("Labels")
    # Bio-Formats labels planes with their position and the file's name, which would differ between images.
    if "C" not in axes or not isinstance(labels, list) or any(label.startswith(("c:", "z:", "t:")) for label in labels):
        return None
    return tuple(label.partition("\n")[0] for label in labels[: imagej.get("channels", 1)])


def _resolution(page: Any, imagej: dict[str, Any], axes: str) -> Geometry:
    across, down = page.resolution
    unit = imagej.get("unit")
    # ImageJ takes the resolution of any picture that it opens for a calibration, and saves it as one.
    of_screen = unit == "cm" and any(math.isclose(across * 2.54, dots, rel_tol=1e-3) for dots in _SCREEN_DOTS)
    if unit and unit not in ("inch", "inches") and not of_screen:
        units = {"Z": imagej.get("zunit", unit), "Y": imagej.get("yunit", unit), "X": unit}
    else:
        # Dots per inch or centimetre describe a print, unless they are finer than any printer's.
        per_unit = _MICRONS_BY_RESOLUTION_UNIT.get((3 if of_screen else 2) if unit else page.resolutionunit, math.inf)
        across, down = across / per_unit, down / per_unit
        units = dict.fromkeys("YX", "µm")
        if min(across, down) < 1 / _COARSEST_MICRONS:
            if not imagej:
                return Geometry()
            (across, down), units = page.resolution, {}  # Proportions, without a unit.
    if not (across and down) or (unit and "XResolution" not in page.tags):
        return Geometry()
    sizes = {"Z": abs(imagej.get("spacing", 1.0)) if imagej else 0.0, "Y": 1 / down, "X": 1 / across}
    spatial = [axis for axis in axes if axis in "ZYX"]
    step = imagej.get("finterval", 0) * SECONDS.get(imagej.get("tunit", "sec"), 0)
    return calibration([sizes[axis] for axis in spatial], [length_unit(units.get(axis)) for axis in spatial], step)
