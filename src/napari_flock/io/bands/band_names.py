"""Telling from file names which files are the bands of one scene, and what each channel is called."""

import re
from collections.abc import Sequence
from pathlib import Path

from napari_flock.errors import InputError
from napari_flock.io import filenames
from napari_flock.io.bands.products import metadata_file

_COMMON_NAMES = (
    *("coastal", "blue", "green", "red", "rededge1", "rededge2", "rededge3"),
    *("nir", "nir08", "nir09", "swir1", "swir16", "swir2", "swir22"),
)
_BAND = re.compile(
    r"(?P<product>.*?)(?:^|[_.\- ])(?:S[RT]_)?"
    rf"(?P<band>B(?:and[_ ]?)?[0-9]{{1,3}}A?(?:_VCID_[12])?|{'|'.join(_COMMON_NAMES)})"
    r"(?:_(?P<metres>[0-9]{2})m)?(?P<rest>[_.\- ].*)?",
    re.IGNORECASE | re.DOTALL,
)
_WORD = re.compile(r"[^_.\- ]+")


def band_of(path: Path) -> re.Match[str] | None:
    """Split a band file's name, such as ``T32UMV_20240601_B8A_20m.jp2``, into product, band and resolution."""
    return _BAND.fullmatch(filenames.stem(path))


def scenes_among(files: Sequence[Path]) -> dict[str, list[Path]]:
    """Return the band files of each product that has at least two, in the order of the bands.

    Of a band that comes at several resolutions, the finest is taken.
    """
    products: dict[tuple[str, str], dict[str, tuple[int, Path]]] = {}
    for file in files:
        if found := band_of(file):
            bands = products.setdefault((found["product"], found["rest"] or ""), {})
            name, candidate = _band_name(found), (int(found["metres"] or 0), file)
            if name in bands and bands[name][0] == candidate[0]:
                raise InputError(f"{bands[name][1]} and {file} are both band {name}. Name the files to use.")
            bands[name] = min(bands.get(name, candidate), candidate)
    return {
        "".join(product): [bands[name][1] for name in sorted(bands, key=_band_order)]
        for product, bands in products.items()
        if len(bands) > 1
    }


def product_folder(folder: Path) -> Path | None:
    """Return the folder in which a Sentinel-2 product keeps its bands; None for any other folder."""
    return folder if folder.name == "IMG_DATA" else next(folder.glob("GRANULE/*/IMG_DATA"), None)


def folder_files(folder: Path) -> list[Path]:
    """Return the image files in a folder, or those of the Sentinel-2 product that it is."""
    files = filenames.visible_children(folder)
    if inner := product_folder(folder):
        found = folder.glob("**/[!.]*" if inner == folder else "GRANULE/*/IMG_DATA/**/[!.]*")
        files = sorted(found, key=filenames.natural_order)
    return [file for file in files if filenames.is_image_file(file)]


def band_files(folder: Path) -> list[Path]:
    """Return the files that make one image of a folder: its bands, without quality layers and previews."""
    files = folder_files(folder)
    scenes = scenes_among(files)
    if len(scenes) > 1:
        raise InputError(f"{folder} holds the bands of {len(scenes)} scenes ({', '.join(scenes)}). Name one's files.")
    if not files:
        raise InputError(f"{folder} holds no image files.")
    return next(iter(scenes.values()), files)


def channel_names(files: Sequence[Path]) -> list[str]:
    """Name each file by its band or else by the words in which it differs from the others, such as T1w and FLAIR."""
    bands = [_band_name(found) for found in map(band_of, files) if found]
    if len(set(bands)) == len(files):
        return bands
    for texts in ([filenames.stem(file) for file in files], [file.absolute().parent.name for file in files]):
        if len(set(names := differing_parts(texts))) == len(files):
            return names
    return [str(number) for number in range(1, len(files) + 1)]


def differing_parts(texts: Sequence[str]) -> list[str]:
    """Return each text without the first and last words that all share; at least one word is left."""
    spans = [list(_WORD.finditer(text)) for text in texts]
    words = [[word.group() for word in text] for text in spans]
    spare = min(map(len, words)) - 1
    if spare < 0:
        return list(texts)
    start = min(_shared(words), spare)
    end = min(_shared([text[::-1] for text in words]), spare - start)
    return [text[span[start].start() : span[-1 - end].end()] for text, span in zip(texts, spans, strict=True)]


def _shared(words: list[list[str]]) -> int:
    columns = list(zip(*words, strict=False))
    return next((position for position, column in enumerate(columns) if len(set(column)) > 1), len(columns))


def _band_name(found: re.Match[str]) -> str:
    name = found["band"].lower()
    return name if name in _COMMON_NAMES else re.sub(r"^band[_ ]?", "b", name).upper()


def _band_order(name: str) -> tuple[int, object]:
    return (_COMMON_NAMES.index(name) if name in _COMMON_NAMES else -1), filenames.natural_order(name)


def product_files(path: Path) -> list[Path]:
    """Return the metadata files of a satellite product that reading the band file ``path`` consults."""
    return list(filter(None, [metadata_file(path)])) if band_of(path) else []
