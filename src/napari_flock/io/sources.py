"""Every file that an image is made of: none may be written over, and a change in any makes it another image."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from napari_flock.errors import InputError
from napari_flock.io import filenames
from napari_flock.io.bands import band_names
from napari_flock.io.filenames import StrPath
from napari_flock.io.formats.opening import companion_files
from napari_flock.io.image.record import ImageRecord

_ADDED_ENDINGS = (".aux.xml", ".ovr", ".msk", ".msk.ovr")
# Beside the world files: ESRI's, MapInfo's and RPC files, which GDAL reads too.
_OTHER_SUFFIXES = (".prj", ".aux", ".tab", ".rpb")


def source_files(path: Path) -> list[Path]:
    """Return the files that reading ``path`` depends on, in a fixed order. A broken image gives those that are found.

    They are its bands and their product's metadata, headers, world files, overviews and GDAL's other side files, the
    sources of a VRT at any depth, a Zarr's chunks, DICOM slices, and the other files of an OME-TIFF.
    """
    found: dict[Path, None] = {}
    seen: set[str] = set()
    waiting = [path.absolute()]
    for each in waiting:  # It grows on the way.
        if (real := os.path.realpath(each)) in seen:
            continue
        seen.add(real)
        if not filenames.is_folder(each):
            found[each] = None
        with suppress(InputError, OSError):
            waiting += _images_within(each)
        with suppress(InputError, OSError):
            for part in _parts(each):
                found[part] = None
    return list(found)


def _images_within(path: Path) -> list[Path]:
    """Return the images that ``path`` is put together from, which have parts of their own."""
    if filenames.is_folder(path):
        return [] if filenames.is_zarr(path) or filenames.is_dicom(path) else band_names.band_files(path)
    if filenames.suffix(path) == ".hdr":
        return filenames.data_beside(path)
    if filenames.suffix(path) == ".vrt":
        import rasterio

        from napari_flock.io.formats import rasters  # noqa: F401 (it quiets the warning about a raster without a place)

        with rasterio.open(path) as dataset:
            return [Path(name) for name in dataset.files if os.path.exists(name)]  # noqa: PTH110
    return []


def _parts(path: Path) -> Iterator[Path]:
    if filenames.is_zarr(path):
        for folder, folders, files in os.walk(path, followlinks=True):
            # OME-Zarr keeps the labels of an image in the image's own folder.
            folders[:] = sorted(name for name in folders if name != "labels" and not name.startswith("."))
            yield from (Path(folder, name) for name in sorted(files) if name[0] != "." or name.startswith(".z"))
        return
    if not filenames.is_folder(path):
        yield from side_files(path)
        if filenames.suffix(path) in (*filenames.RAW, "") and (header := filenames.header_beside(path)):
            yield header
    yield from band_names.product_files(path)
    yield from companion_files(path)


def side_files(path: Path) -> list[Path]:
    """Return the files beside a raster in which GDAL and GIS programs keep its place, mask, names and overviews."""
    names = [(path.name, ending) for ending in (*_ADDED_ENDINGS, filenames.TAUGHT)]
    names += [(path.stem, ending) for ending in (*filenames.world_suffixes(path), *_OTHER_SUFFIXES)]
    spellings = ([path.parent / (base + each) for each in (ending, ending.upper())] for base, ending in names)
    return [file for files in spellings if (file := next(filter(os.path.isfile, files), None))]


def opened_for(record: ImageRecord) -> list[Path]:
    """Return the paths from which an image and its masks were read."""
    return [*([record.path] if record.path else []), *record.sources]


def refuse_replacing(
    targets: Iterable[StrPath], opened: Iterable[Path], *, files_of: Callable[[Path], list[Path]] = source_files
) -> None:
    """Refuse to write ``targets`` if one would replace another, or any of the `source_files` of what was ``opened``.

    Links, and other spellings of a name, are seen through. The side file of a TIFF counts as written with it.
    ``files_of`` is for a caller that has looked the source files up already.
    """
    written: dict[str, Path] = {}
    for target in map(Path, targets):
        beside = [Path(f"{target}.aux.xml")] if filenames.suffix(target) in filenames.TIFF else []
        for path in (target, *beside):
            if (name := filenames.folded(os.path.realpath(path))) in written:
                raise InputError(f"Two outputs have one name, {path}, and one would replace the other.")
            written[name] = path
    for name, path in written.items():
        if outer := next((written[str(up)] for up in Path(name).parents if str(up) in written), None):
            raise InputError(f"{path} lies inside {outer}, which is an output too. Choose another name.")

    existing = {identity: path for path in written.values() if (identity := _identity(path))}
    if not existing:
        return
    replaces_folder = any(map(filenames.is_folder, existing.values()))
    for source in dict.fromkeys(opened):
        for file in (source, *files_of(source)):
            for holder in (file, *(file.resolve().parents if replaces_folder else ())):
                if (taken := existing.get(_identity(holder))) is not None:
                    part = "" if holder is source else f" ({source.name} is read from it)"
                    raise InputError(f"{taken} is an input{part}, and is never replaced. Choose another name.")


def _identity(path: Path) -> object:
    """Return what all the names of one file have in common; None if there is no such file."""
    try:
        status = path.stat()
    except OSError:
        return None
    # Some network drives number every file 0.
    return (status.st_dev, status.st_ino) if status.st_ino else os.path.normcase(path.resolve())
