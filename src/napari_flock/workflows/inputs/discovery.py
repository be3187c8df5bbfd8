"""Finding the images among the files, folders and patterns that a user names, and saying which were passed over."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from napari_flock.errors import InputError
from napari_flock.io import filenames
from napari_flock.io.bands import band_names
from napari_flock.io.filenames import StrPath
from napari_flock.io.formats.opening import companion_files
from napari_flock.io.image.lazy import reading
from napari_flock.io.reading import read_image
from napari_flock.workflows.inputs.patterns import PathMatch, expand, is_pattern
from napari_flock.workflows.outputs.own_files import is_own_output

_OWN_OUTPUT = "labels or overlays, not images"
_BESIDE_A_SCENE = "beside the bands of a scene; to classify one, name it alone"
_AMONG_SLICES = "inside the folder of a DICOM series; to classify one, name it"
_UNKNOWN_FORMAT = "in a format that cannot be read"
_SIDE_FILES = (".aux.xml", ".ovr", ".tfw", ".json", "_mtl.txt")
_OTHER_IMAGE_FORMATS = (
    *(".nrrd", ".nhdr", ".mha", ".mhd", ".mgz", ".mnc", ".gif", ".heic", ".nc", ".hdf", ".h5"),
    *(".mrc", ".ims", ".lsm", ".oib", ".oir", ".vsi", ".dv", ".ndpi", ".ecw", ".sid", ".pgm"),
)

Found = tuple[PathMatch, list[Path]]
"""An image, as the match by which it is paired, and its files."""


def image_matches(pattern: StrPath, also: Sequence[str] = ()) -> list[PathMatch]:
    """Return the images and folders that a pattern matches, and the files with a suffix of ``also``."""
    matches = [match for match in expand(pattern) if match.path.suffix.lower() in also or _may_be_image(match.path)]
    if not matches:
        raise InputError(f"No image matches {pattern}.")
    return matches


def passed_over_lines(passed_over: dict[Path, str]) -> list[str]:
    """Name the files that were passed over, in a line for each folder and reason. Our own outputs are only counted."""
    groups: dict[tuple[Path, str], list[str]] = defaultdict(list)
    for path, reason in passed_over.items():
        groups[path.parent, reason].append(path.name)
    lines = []
    for (folder, reason), names in groups.items():
        shown = f"{names[0]} and {len(names) - 1} more" if reason == _OWN_OUTPUT and names[3:] else ", ".join(names)
        lines.append(f"Passed over in {folder}: {shown} ({reason}).")
    return lines


def _may_be_image(path: Path) -> bool:
    is_header = filenames.suffix(path) == ".hdr"
    return filenames.is_folder(path) or filenames.is_image_file(path) or is_header or filenames.is_dicom(path)


@dataclass
class Search:
    """One look for images.

    Attributes
    ----------
    taken : set of Path
        The masks and further contrasts, resolved. They are no images of their own.
    passed_over : dict
        The reason for each file that looks like an image and is not used.
    """

    taken: set[Path]
    passed_over: dict[Path, str] = field(default_factory=dict)
    _walked: set[Path] = field(default_factory=set)

    def images(self, sources: Sequence[StrPath], *, stack: bool) -> list[Found]:
        """Return each image once. With ``stack``, all the files are one."""
        named = [match for text in sources for match in self._named(text)]
        if len(named) > 1:
            raw = (match.path for match in named if filenames.suffix(match.path) != ".hdr")
            headers = {filenames.header_beside(path) for path in raw if filenames.suffix(path) in (*filenames.RAW, "")}
            named = [match for match in named if match.path not in headers and self._is_wanted(match.path)]
        elif named and filenames.suffix(named[0].path) and is_own_output(named[0].path):
            self.passed_over[named.pop().path] = _OWN_OUTPUT
        found: list[Found] = []
        if stack:
            files = [file for match in named for file in self._stacked_files(match.path)]
            found = [(PathMatch(files[0]), files)] if files else []
        else:
            loose = {match.path: match for match in named if not _is_plain_folder(match.path)}
            for files in self._grouped(list(loose), keep_rest=True):
                found.append((loose[files[0]] if files[0] in loose and len(files) == 1 else PathMatch(files[0]), files))
            for match in named:
                if match.path not in loose:
                    inside = list(self._walk(match.path))
                    found += [
                        (PathMatch(files[0], match.captures if len(inside) == 1 else ()), files) for files in inside
                    ]
        once: dict[object, Found] = {}
        for match, files in found:
            once.setdefault(_identity(files), (match, files))
        used = {file for _, files in found for file in files}
        self.passed_over = {path: reason for path, reason in self.passed_over.items() if path not in used}
        return list(once.values())

    def _named(self, text: StrPath) -> list[PathMatch]:
        if not is_pattern(text):
            return [PathMatch(Path(text))]
        return [match for match in image_matches(text, _OTHER_IMAGE_FORMATS) if self._is_readable(match.path)]

    def _is_readable(self, path: Path) -> bool:
        if path.suffix.lower() in _OTHER_IMAGE_FORMATS and not _may_be_image(path):
            self.passed_over[path] = _UNKNOWN_FORMAT
            return False
        return True

    def _is_wanted(self, path: Path) -> bool:
        """Tell an image from a mask, contrast, side file or earlier output that a pattern or folder has swept up."""
        if path.name.lower().endswith(_SIDE_FILES) or path.resolve() in self.taken:
            return False
        if is_own := is_own_output(path):
            self.passed_over[path] = _OWN_OUTPUT
        return not is_own

    def _stacked_files(self, path: Path) -> list[Path]:
        if not _is_plain_folder(path):
            return [path]
        files = [file for file in band_names.band_files(path) if self._is_wanted(file)]
        self._note_beside_a_scene([file for file in band_names.folder_files(path) if self._is_wanted(file)], files)
        return files

    def _walk(self, folder: Path) -> Iterator[list[Path]]:
        if folder.resolve() in self._walked:
            return
        self._walked.add(folder.resolve())
        yield from self._grouped(list(filter(self._is_wanted, band_names.folder_files(folder))), keep_rest=False)
        if band_names.product_folder(folder) is not None:
            return
        for child in filter(self._is_readable, filenames.visible_children(folder)):
            if child.is_dir() and self._is_wanted(child):
                if _is_plain_folder(child):
                    yield from self._walk(child)
                else:
                    yield [child]
                    self._note_beside_slices(child)

    def _grouped(self, files: Sequence[Path], *, keep_rest: bool) -> list[list[Path]]:
        """Join band files into scenes and DICOM slices into series. What lies beside a scene is about it."""
        by_folder: dict[Path, list[Path]] = defaultdict(list)
        for file in files:
            by_folder[file.parent.parent if re.fullmatch("R[0-9]{2}m", file.parent.name) else file.parent].append(file)
        groups = []
        for folder, members in by_folder.items():
            slices = {file for file in members if os.path.isfile(file) and filenames.is_dicom(file)}  # noqa: PTH113
            if len(slices) > 1:
                groups.append([folder])
                members = [file for file in members if file not in slices]
            candidates = [file for file in members if band_names.band_of(file)]
            scenes = (
                band_names.scenes_among(members) if len(candidates) > 1 and any(map(_is_band, candidates[:3])) else {}
            )
            used, products = {file for scene in scenes.values() for file in scene}, tuple(filter(None, scenes))
            rest = [file for file in members if file not in used and not file.name.startswith(products)]
            rest = rest if keep_rest or not scenes else []
            groups += [*scenes.values(), *([file] for file in rest)]
            self._note_beside_a_scene(members, [*used, *rest])
            for file in rest:
                self._note_beside_slices(file)
        return groups

    def _note_beside_a_scene(self, files: Sequence[Path], used: Sequence[Path]) -> None:
        # All that a Sentinel-2 product holds is known to be part of it.
        spare = sorted(set(files) - set(used), key=filenames.natural_order)
        self.passed_over |= {file: _BESIDE_A_SCENE for file in spare if "IMG_DATA" not in file.parts[-3:]}

    def _note_beside_slices(self, path: Path) -> None:
        """List the other images in and below a folder that is taken as DICOM."""
        if not filenames.is_folder(path) or filenames.is_zarr(path):
            return
        with suppress(InputError):
            read = {file.parent for file in companion_files(path)} | {path}
            for file in sorted(path.rglob("[!.]*")):
                is_slice = not file.is_dir() and filenames.is_dicom(file)
                if is_slice and file.parent not in read:
                    self.passed_over[file.parent] = _AMONG_SLICES
                elif not is_slice and filenames.is_image_file(file) and self._is_wanted(file):
                    self.passed_over[file] = _AMONG_SLICES


def _identity(files: Sequence[Path]) -> object:
    """Return what is equal for two ways to one image: a link, or another file of the same OME-TIFF."""
    if len(files) == 1 and filenames.suffix(files[0]) in filenames.OME_TIFF:
        with suppress(InputError):
            return frozenset(file.resolve() for file in (*files, *companion_files(files[0])))
    return tuple(file.resolve() for file in files)


def _is_plain_folder(path: Path) -> bool:
    with reading(path):
        return filenames.is_folder(path) and not filenames.is_zarr(path) and not filenames.is_dicom(path)


def _is_band(path: Path) -> bool:
    """Whether a file is one band on a map. A plate's wells are called B02 and B03 too."""
    try:
        record = read_image(path, lazy=True)
    except InputError:
        return False
    return record.geometry.map is not None and record.n_channels == 1
