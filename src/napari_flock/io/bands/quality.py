"""The layers in which satellite products mark their clouds: where they lie, and what their values mean."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from napari_flock.errors import InputError
from napari_flock.io import filenames
from napari_flock.io.bands import band_names

CLOUDS = "clouds"
"""Stands for whichever cloud layer a product has."""


@dataclass(frozen=True)
class CloudCode:
    """How a layer says that a pixel is cloud, cirrus, cloud shadow or missing. Snow and water are ground.

    Attributes
    ----------
    classes : tuple of int
        Values that say so.
    bits : tuple of int
        Groups of bits, each of which says so when all of it is set.
    """

    classes: tuple[int, ...] = ()
    bits: tuple[int, ...] = ()

    def obscured(self, values: np.ndarray) -> np.ndarray:
        """Return where these values hide the ground."""
        values = values.round() if values.dtype.kind == "f" else values
        hidden = np.isin(values, self.classes)
        if self.bits:
            values = values.astype(np.uint16, copy=False)
        for group in self.bits:
            hidden |= values & group == group
        return hidden


# In the order in which `CLOUDS` takes them.
CODES = {
    # Sentinel-2 level 2A: no data, defective, shadow, cloud of medium and high probability, cirrus.
    "SCL": CloudCode(classes=(0, 1, 3, 8, 9, 10)),
    # Landsat Collection 2: fill, dilated cloud, cirrus, cloud, shadow.
    "QA_PIXEL": CloudCode(bits=(1, 1 << 1, 1 << 2, 1 << 3, 1 << 4)),
    # Landsat Collection 1, surface reflectance: fill, shadow, cloud, cirrus of high confidence.
    "pixel_qa": CloudCode(bits=(1, 1 << 3, 1 << 5, 3 << 8)),
    # Landsat Collection 1, level 1: fill, cloud, shadow and cirrus of high confidence.
    "BQA": CloudCode(bits=(1, 1 << 4, 3 << 7, 3 << 11)),
    # Harmonized Landsat and Sentinel-2: cirrus, cloud, beside a cloud, shadow. Its fill has every bit set.
    "Fmask": CloudCode(bits=(1, 1 << 1, 1 << 2, 1 << 3)),
    # The Fmask program and its port by the USGS: shadow, cloud, fill.
    "Fmask4": CloudCode(classes=(2, 4, 255)),
    "cfmask": CloudCode(classes=(2, 4, 255)),
    # Sentinel-2 in Earth Engine: opaque cloud, cirrus.
    "QA60": CloudCode(bits=(1 << 10, 1 << 11)),
    # Sentinel-2 level 1C: a band each for opaque cloud, cirrus and snow.
    "MSK_CLASSI": CloudCode(classes=(1,)),
}
# Before the collections, Landsat 8 had names like LC80440342016259LGN00, and cirrus and cloud in the highest bits.
_EARLY_LANDSAT = re.compile(r"L[COT]8\d{13}[A-Z]{3}\d\d")
_EARLY_BQA = CloudCode(bits=(1, 3 << 12, 3 << 14))


def layer_named(text: str) -> str | None:
    """Return the cloud layer whose name stands in a band's or file's name as a word, such as ``SCL``."""
    return next((name for name in CODES if _word(name).search(text)), None)


def code_of(layer: str, file_name: str) -> CloudCode:
    """Return what the values of a cloud layer mean."""
    return _EARLY_BQA if layer == "BQA" and _EARLY_LANDSAT.match(file_name) else CODES[layer]


def file_beside(name: str, image: Path) -> Path | None:
    """Return the file of the band or cloud layer ``name`` in the product of which ``image`` is a band or the folder.

    Of several resolutions the finest is taken. A file of another product in the same folder never is.
    """
    if filenames.is_folder(image):
        if filenames.is_zarr(image) or filenames.is_dicom(image):
            return None
        image = band_names.band_files(image)[0]
    band = band_names.band_of(image)
    product, rest = (band["product"], band["rest"] or "") if band else (filenames.stem(image), "")
    folder = image.absolute().parent
    folder = folder.parent if re.fullmatch("R[0-9]{2}m", folder.name) else folder
    if not filenames.is_folder(folder):
        return None
    files = [*folder.iterdir(), *folder.glob("R[0-9][0-9]m/*")]
    stems = {file: filenames.stem(file) for file in files if file.name.casefold().startswith(product.casefold())}
    for each in CODES if name.casefold() == CLOUDS else [name]:
        if each.upper() == "MSK_CLASSI" and folder.name == "IMG_DATA":
            return next((folder.parent / "QI_DATA").glob("MSK_CLASSI_B00.jp2"), None)
        own = rf"{re.escape(product)}[_.\- ]?(?:S[RT]_)?{re.escape(each)}(?:_([0-9]{{2}})m)?{re.escape(rest)}"
        found = sorted(
            (int(match[1] or 0), file)
            for file, stem in stems.items()
            if (match := re.fullmatch(own, stem, re.IGNORECASE)) and filenames.is_image_file(file)
        )
        if len(found) > 1 and found[0][0] == found[1][0]:
            raise InputError(f"{found[0][1]} and {found[1][1]} are both {each}. Name the file to use.")
        if found:
            return found[0][1]
    return None


def _word(name: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![^\W_]){re.escape(name)}(?![^\W_])", re.IGNORECASE)
