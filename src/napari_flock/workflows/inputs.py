"""From the files, folders and patterns that a user names to a list of images, each with its masks and a name."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from napari_flock.errors import InputError
from napari_flock.io import bands, formats
from napari_flock.io.formats import StrPath
from napari_flock.io.lazy import reading
from napari_flock.io.masks import read_mask
from napari_flock.io.reading import read_image
from napari_flock.io.record import ImageRecord
from napari_flock.workflows.ledger import is_output
from napari_flock.workflows.patterns import Match, expand, is_pattern, pair

MOST_INPUTS = 100_000

_BIDS_NAME = re.compile(r"(sub-[^_]+(?:_[a-z]+-[^_]+)*)_[A-Za-z0-9]+")


@dataclass(frozen=True)
class Input:
    """One image to classify.

    Attributes
    ----------
    name : str
        What its outputs and its rows in the table are called. No two inputs share one.
    files : tuple of Path
        Its file, or the files of its channels.
    mask, exclude : Path, optional
        The masks that mark the pixels to keep and those to leave out.
    problem : str, optional
        Why it cannot be classified, such as a missing contrast.
    named_channels : bool
        False where the files' names would call the same contrast something else in each input.
    mask_values, exclude_values, axes, channels, series
        As for `find_inputs`.
    """

    name: str
    files: tuple[Path, ...]
    mask: Path | None = None
    exclude: Path | None = None
    problem: str | None = None
    named_channels: bool = True
    mask_values: tuple[float, ...] | None = None
    exclude_values: tuple[float, ...] | None = None
    axes: str | None = None
    channels: tuple[str | int, ...] | None = None
    series: int | None = None

    @property
    def paths(self) -> tuple[Path, ...]:
        """Every file that it reads."""
        return tuple(path for path in (*self.files, self.mask, self.exclude) if path is not None)

    def open(self) -> ImageRecord:
        """Read the image with its masks applied."""
        if self.problem is not None:
            raise InputError(self.problem)
        record = read_image(self.files, axes=self.axes, channels=self.channels, series=self.series)
        if self.mask is not None:
            record = record.masked(read_mask(self.mask, record, values=self.mask_values))
        if self.exclude is not None:
            record = record.masked(read_mask(self.exclude, record, exclude=True, values=self.exclude_values))
        return record if self.named_channels else replace(record, channel_names=None)


def find_inputs(
    images: StrPath | Sequence[StrPath],
    *,
    contrasts: Sequence[StrPath] = (),
    mask: StrPath | None = None,
    exclude: StrPath | None = None,
    mask_values: Sequence[float] | None = None,
    exclude_values: Sequence[float] | None = None,
    stack: bool = False,
    axes: str | None = None,
    channels: Sequence[str | int] | None = None,
    series: int | None = None,
) -> list[Input]:
    """List the images to classify, and pair each with its other contrasts and its masks.

    Parameters
    ----------
    images : path or list of paths
        Files, folders, or patterns with ``*``. A folder gives the images in it and below it. The
        georeferenced band files of a scene are one image, and so is a DICOM series.
    contrasts : list of paths, optional
        For each further channel, a pattern such as ``"data/*_FLAIR.nii.gz"``, or with one image a file.
    mask, exclude : path, optional
        A file for all images, or a pattern that gives each its own. Non-zero pixels of ``mask`` are kept;
        those of ``exclude``, such as clouds, are left out.
    mask_values, exclude_values : list of numbers, optional
        The values that mark a pixel in each mask, in place of all but zero.
    stack : bool, default False
        Whether all the files are the channels of one image.
    axes, channels, series
        As for `read_image`.

    Returns
    -------
    list of Input
        An image that lacks a contrast or mask is listed too, with its ``problem``.
    """
    if (mask_values and not mask) or (exclude_values and not exclude):
        raise InputError("Values that mark a mask's pixels were given, but not the mask.")
    sources = [images] if isinstance(images, str | os.PathLike) else list(images)
    roles = [*(("contrast", text) for text in contrasts), ("mask", mask), ("exclude", exclude)]
    companions = [(role, text, _companions(text)) for role, text in roles if text]
    taken = {match.path.resolve() for _, _, matches in companions for match in matches}
    found = _images(sources, taken, stack)
    if len(found) > 1 and (lone := next((text for text in contrasts if not is_pattern(text)), None)):
        raise InputError(f"{lone} is one file, but there are {len(found)} images. Give a pattern with * instead.")

    # A cluster's workers have another working folder.
    inputs = [
        Input(
            name,
            tuple(file.absolute() for file in files),
            mask_values=tuple(mask_values) if mask_values else None,
            exclude_values=tuple(exclude_values) if exclude_values else None,
            axes=axes,
            channels=tuple(channels) if channels else None,
            series=series,
        )
        for name, (_, files) in zip(_names(found), found, strict=True)
    ]
    for role, text, matches in companions:
        pairs = pair([match for match, _ in found], matches) if is_pattern(text) else [[Path(text)]] * len(found)
        if not any(pairs):
            raise InputError(
                f"No file of {text} belongs to an image such as {found[0][0].path}. Give the images as a quoted "
                "pattern too, in which each * stands for the same text."
            )
        inputs = [_joined(each, role, text, paths) for each, paths in zip(inputs, pairs, strict=True)]
    if contrasts and len({tuple(bands.channel_names(each.files)) for each in inputs if not each.problem}) > 1:
        inputs = [replace(each, named_channels=False) for each in inputs]
    return inputs


def _companions(text: StrPath) -> list[Match]:
    if not is_pattern(text):
        with reading(Path(text)):
            Path(text).stat()
        return [Match(Path(text))]
    return _matches(text)


def _matches(pattern: StrPath) -> list[Match]:
    matches = [match for match in expand(pattern) if formats.is_folder(match.path) or _is_image(match.path)]
    if not matches:
        raise InputError(f"No image matches {pattern}.")
    return matches


def _is_image(path: Path) -> bool:
    return formats.is_image_file(path) or formats.suffix(path) == ".hdr" or formats.is_dicom(path)


def _joined(image: Input, role: str, pattern: StrPath, paths: list[Path]) -> Input:
    if len(paths) != 1:
        listed = " and ".join(map(str, paths[:2]))
        problem = f"Both {listed} could belong to it." if paths else f"No file of {pattern} belongs to it."
        return replace(image, problem=image.problem or problem)
    path = paths[0].absolute()
    if role == "contrast":
        return replace(image, files=(*image.files, path))
    return replace(image, mask=path) if role == "mask" else replace(image, exclude=path)


def _images(sources: Sequence[StrPath], taken: set[Path], stack: bool) -> list[tuple[Match, list[Path]]]:
    """Return each image as the match by which it is paired, and its files."""
    named = [match for text in sources for match in (_matches(text) if is_pattern(text) else [Match(Path(text))])]
    if len(named) > 1:
        raw = (match.path for match in named if formats.suffix(match.path) != ".hdr")
        headers = {formats.header_beside(path) for path in raw if formats.suffix(path) in (*formats.RAW, "")}
        named = [match for match in named if match.path not in headers and not _is_passed_over(match.path, taken)]
    found: list[tuple[Match, list[Path]]] = []
    if stack:
        files = [file for match in named for file in _stacked_files(match.path, taken)]
        found = [(Match(files[0]), files)] if files else []
    else:
        loose = {match.path: match for match in named if not _is_plain_folder(match.path)}
        for files in _grouped(list(loose), keep_rest=True):
            found.append((loose[files[0]] if files[0] in loose and len(files) == 1 else Match(files[0]), files))
        for match in named:
            if match.path not in loose:
                inside = list(_walk(match.path, taken, set()))
                found += [(Match(files[0], match.captures if len(inside) == 1 else ()), files) for files in inside]
    found = list({tuple(file.resolve() for file in files): (match, files) for match, files in found}.values())
    if not found:
        raise InputError(f"There is no image in {', '.join(map(str, sources[:3])) or 'the list'}, other than masks.")
    if len(found) > MOST_INPUTS:
        raise InputError(f"There are {len(found):,} images; one run takes at most {MOST_INPUTS:,}.")
    return found


def _is_passed_over(path: Path, taken: set[Path]) -> bool:
    """Whether a wide pattern or a folder has swept up a mask, a contrast, a side file or an earlier output."""
    beside = path.name.lower().endswith((".aux.xml", ".ovr", ".tfw", ".json", "_mtl.txt"))
    return beside or path.resolve() in taken or is_output(path)


def _is_plain_folder(path: Path) -> bool:
    with reading(path):
        return formats.is_folder(path) and not formats.is_zarr(path) and not formats.is_dicom(path)


def _stacked_files(path: Path, taken: set[Path]) -> list[Path]:
    return (
        [file for file in bands.band_files(path) if file.resolve() not in taken] if _is_plain_folder(path) else [path]
    )


def _walk(folder: Path, taken: set[Path], seen: set[Path]) -> Iterator[list[Path]]:
    if folder.resolve() in seen:
        return
    seen.add(folder.resolve())
    files = [file for file in bands.folder_files(folder) if not _is_passed_over(file, taken)]
    yield from _grouped(files, keep_rest=False)
    if bands.product_folder(folder) is None:
        for child in formats.visible_children(folder):
            if child.is_dir() and not _is_passed_over(child, taken):
                yield from _walk(child, taken, seen) if _is_plain_folder(child) else [[child]]


def _grouped(files: Sequence[Path], *, keep_rest: bool) -> list[list[Path]]:
    """Join band files into scenes and DICOM slices into series. What lies beside a scene is about it."""
    by_folder: dict[Path, list[Path]] = defaultdict(list)
    for file in files:
        by_folder[file.parent.parent if re.fullmatch("R[0-9]{2}m", file.parent.name) else file.parent].append(file)
    groups = []
    for folder, members in by_folder.items():
        slices = {file for file in members if os.path.isfile(file) and formats.is_dicom(file)}  # noqa: PTH113
        if len(slices) > 1:
            groups.append([folder])
            members = [file for file in members if file not in slices]
        candidates = [file for file in members if bands.band_of(file)]
        scenes = bands.scenes_among(members) if len(candidates) > 1 and any(map(_is_band, candidates[:3])) else {}
        groups += scenes.values()
        if keep_rest or not scenes:
            used, products = {file for scene in scenes.values() for file in scene}, tuple(filter(None, scenes))
            groups += [[file] for file in members if file not in used and not file.name.startswith(products)]
    return groups


def _is_band(path: Path) -> bool:
    """Whether a file is one band on a map. A plate's wells are called B02 and B03 too."""
    try:
        record = read_image(path, lazy=True)
    except InputError:
        return False
    return record.geometry.map is not None and record.n_channels == 1


def _names(found: Sequence[tuple[Match, list[Path]]]) -> list[str]:
    """Name each image by its file, with as much of its path as it takes to differ, also in letter case."""
    # Links keep their own names. Bytes that are no text could not go into a table.
    absolute = (os.path.abspath(files[0]) for _, files in found)  # noqa: PTH100
    paths = [Path(re.sub("[\ud800-\udfff]", "_", path)) for path in absolute]
    full = [formats.stem(path) for path in paths]
    names = []
    for path, stem, (_, files) in zip(paths, full, found, strict=True):
        band = bands.band_of(path) if len(files) > 1 else None
        subject = _BIDS_NAME.fullmatch(stem)
        names.append((band["product"] or path.parent.name) if band else subject[1] if subject else stem)

    def clashes() -> list[list[int]]:
        groups: dict[str, list[int]] = defaultdict(list)
        for index, name in enumerate(names):
            groups[formats.folded(name)].append(index)
        return [group for group in groups.values() if len(group) > 1]

    for group in clashes():
        own = bands.differing_parts(["_".join(paths[index].parent.parts[1:]) for index in group])
        for index, folders in zip(group, own, strict=True):
            stem = full[index] if len(found[index][1]) == 1 else names[index]
            names[index] = f"{folders}_{stem}" if len(set(own)) > 1 else stem
    for group in clashes():
        for index in group:
            names[index] += formats.suffix(paths[index]).replace(".", "_")
    used = Counter(map(formats.folded, names))
    for group in clashes():
        number = 1
        for index in group:
            while used[formats.folded(f"{names[index]}_{number}")]:
                number += 1
            names[index] = f"{names[index]}_{number}"
            used[formats.folded(names[index])] += 1
    return names
