"""From the files, folders and patterns that a user names to a list of images, each with its masks and a name."""

import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from napari_flock.errors import InputError
from napari_flock.io import filenames
from napari_flock.io.bands import band_names
from napari_flock.io.filenames import StrPath
from napari_flock.io.formats.opening import series_of
from napari_flock.io.image.lazy import reading
from napari_flock.io.image.record import ImageRecord
from napari_flock.io.masks.mask_reading import POLYGON_SUFFIXES, mask_files, read_mask
from napari_flock.io.reading import read_image
from napari_flock.workflows.inputs.discovery import Found, Search, image_matches
from napari_flock.workflows.inputs.masking import MaskSource, masks_from
from napari_flock.workflows.inputs.naming import image_names
from napari_flock.workflows.inputs.pairing import pair
from napari_flock.workflows.inputs.patterns import PathMatch, fixed_folder, is_pattern

MOST_INPUTS = 100_000  # Some 25 plates of 384 wells and 10 fields. Each has a receipt in one folder.

Values = Sequence[float] | Sequence[Sequence[float] | None] | None


@dataclass(frozen=True)
class Input:
    """One image to classify.

    Attributes
    ----------
    name : str
        What its outputs and its rows in the table are called. No two inputs share one.
    files : tuple of Path
        Its file, or the files of its channels.
    masks : tuple of MaskSource
        A pixel is classified if all of them let it be.
    problem : str, optional
        Why it cannot be classified, such as a missing contrast.
    named_channels : bool
        False where the files' names would call the same contrast something else in each input.
    found_in : Path, optional
        The folder that was searched for it.
    axes, channels, series, examples
        As for `find_inputs`.
    """

    name: str
    files: tuple[Path, ...]
    masks: tuple[MaskSource, ...] = ()
    problem: str | None = None
    named_channels: bool = True
    found_in: Path | None = None
    axes: str | None = None
    channels: tuple[str | int, ...] | None = None
    series: int | None = None
    examples: Path | None = None

    @property
    def paths(self) -> tuple[Path, ...]:
        """The files and folders that are opened for it and for its masks."""
        paths = list(self.files)
        for mask in self.masks:
            with suppress(InputError):  # Opening it gives the cause.
                paths += mask_files(mask.source, self.files[0])
        return tuple(paths)

    def open(self) -> ImageRecord:
        """Read the image with its masks applied, and with what reading them reported among its ``notes``."""
        if self.problem is not None:
            raise InputError(self.problem)
        image = record = read_image(self.files, axes=self.axes, channels=self.channels, series=self.series)
        notes = list(image.notes)
        for mask in self.masks:
            record = record.masked(read_mask(mask.source, image, exclude=mask.exclude, values=mask.values, notes=notes))
        record = replace(record, notes=tuple(dict.fromkeys(notes)))
        return record if self.named_channels else replace(record, channel_names=None)


class Inputs(list[Input]):
    """A list of images to classify.

    Attributes
    ----------
    passed_over : dict
        The reason for each file that looks like an image and is not in the list, by its path.
    """

    def __init__(self, inputs: Iterable[Input], passed_over: dict[Path, str]) -> None:
        super().__init__(inputs)
        self.passed_over = passed_over


def find_inputs(
    images: StrPath | Sequence[StrPath],
    *,
    contrasts: Sequence[StrPath] = (),
    mask: StrPath | Sequence[StrPath] | None = None,
    exclude: StrPath | Sequence[StrPath] | None = None,
    mask_values: Values = None,
    exclude_values: Values = None,
    stack: bool = False,
    axes: str | None = None,
    channels: Sequence[str | int] | None = None,
    series: int | None = None,
    examples: StrPath | None = None,
) -> Inputs:
    """List the images to classify, and pair each with its other contrasts and its masks.

    Parameters
    ----------
    images : path or list of paths
        Files, folders, or patterns with ``*``. A folder gives the images in it and below it. The
        georeferenced band files of a scene are one image, and so is a DICOM series.
    contrasts : list of paths, optional
        For each further channel, a pattern such as ``"data/*_FLAIR.nii.gz"``, or with one image a file.
    mask, exclude : path or list of paths, optional
        Each is a raster or polygon file for all images, a pattern that gives each its own, or the name of a band,
        such as ``"SCL"`` or ``"clouds"``. A pixel is kept if every ``mask`` marks it and no ``exclude`` does. The
        values that mark a pixel, in place of all but zero, may follow: ``"SCL=3,8-10"``.
    mask_values, exclude_values : list, optional
        Those values as numbers; for several masks, a list of numbers or None for each.
    stack : bool, default False
        Whether all the files are the channels of one image.
    axes, channels
        As for `read_image`.
    series : int, optional
        Which image to take from files that hold several, counted from 1. By default each is an input.
    examples : path, optional
        A label file or shapes that teach the classes, or a pattern of them. An image need not have any.

    Returns
    -------
    list of Input
        An image that lacks a contrast or mask is listed too, with its ``problem``. The list's ``passed_over`` has the
        reason for each image file that was met and not used.
    """
    sources = [images] if isinstance(images, str | os.PathLike) else list(images)
    masks = [*masks_from(mask, mask_values, exclude=False), *masks_from(exclude, exclude_values, exclude=True)]
    roles: list[tuple[MaskSource | None, StrPath]] = [(None, text) for text in contrasts if text]
    roles += [(each, each.source) for each in masks]
    companions = [(role, text, _companions(role, text)) for role, text in roles]
    teaching = _companions(MaskSource(Path(examples)), examples) if examples else []
    others = [*teaching, *(match for _, _, matches in companions for match in matches)]
    search = Search({match.path.resolve() for match in others})
    found = search.images(sources, stack=stack)
    _check_count(len(found), sources, search.passed_over)
    if len(found) > 1 and (lone := next((text for text in contrasts if not is_pattern(text)), None)):
        raise InputError(f"{lone} is one file, but there are {len(found)} images. Give a pattern with * instead.")

    # A cluster's workers have another working folder.
    blank = Input("", (), axes=axes, channels=tuple(channels) if channels else None, series=series)
    inputs = [
        replace(blank, name=name, files=tuple(file.absolute() for file in files), found_in=folder)
        for name, folder, (_, files) in zip(
            image_names([files for _, files in found]), _searched(sources, found), found, strict=True
        )
    ]
    for role, text, matches in companions:
        if not matches and role is not None:
            inputs = [replace(each, masks=(*each.masks, role)) for each in inputs]
            continue
        pairs = pair([match for match, _ in found], matches) if is_pattern(text) else [[Path(text)]] * len(found)
        if not any(pairs):
            raise InputError(
                f"No file of {text} belongs to an image such as {found[0][0].path}. Give the images as a quoted "
                "pattern too, in which each * stands for the same text, and each folder that differs has its own *."
            )
        inputs = [_joined(each, role, text, paths) for each, paths in zip(inputs, pairs, strict=True)]
    if examples:
        inputs = _with_examples(inputs, [match for match, _ in found], examples, teaching)
    if contrasts and len({tuple(band_names.channel_names(each.files)) for each in inputs if not each.problem}) > 1:
        inputs = [replace(each, named_channels=False) for each in inputs]
    inputs = [one for each in inputs for one in _each_series(each)]
    _check_count(len(inputs), sources, search.passed_over)
    in_use = {path for each in inputs for path in each.paths} if search.passed_over else set()
    return Inputs(inputs, {path: why for path, why in search.passed_over.items() if path.absolute() not in in_use})


def _check_count(count: int, sources: Sequence[StrPath], passed_over: dict[Path, str]) -> None:
    if not count:
        reasons = [f" {path} is passed over: {reason}." for path, reason in list(passed_over.items())[:3]]
        where = ", ".join(map(str, sources[:3])) or "the list"
        raise InputError(f"There is no image in {where}{'.' if reasons else ', other than masks.'}{''.join(reasons)}")
    if count > MOST_INPUTS:
        raise InputError(f"There are {count:,} images; one run takes at most {MOST_INPUTS:,}.")


def _companions(role: MaskSource | None, text: StrPath) -> list[PathMatch]:
    """Return the files that a contrast or mask may be; none for the name of a band."""
    if role is not None and isinstance(role.source, str):
        return []
    if not is_pattern(text):
        with reading(Path(text)):
            Path(text).stat()
        return [PathMatch(Path(text))]
    # A wide pattern also meets the JSON that BIDS keeps beside each mask.
    polygons = [suffix for suffix in POLYGON_SUFFIXES if suffix != ".json" or os.fspath(text).lower().endswith(suffix)]
    return image_matches(text, polygons if role else ())


def _searched(sources: Sequence[StrPath], found: Sequence[Found]) -> list[Path | None]:
    """Return the folder in which each image was looked for. Paths of one depth, as from a shell, have a common one."""
    folders = {fixed_folder(text).resolve() for text in sources if is_pattern(text) or filenames.is_folder(Path(text))}
    named = [Path(text).parent.resolve().parts for text in sources if not is_pattern(text)]
    if len(named) > 1 and len(set(map(len, named))) == 1 and len(common := os.path.commonprefix(named)) > 1:  # noqa: RUF071
        folders.add(Path(*common))
    paths = (files[0].parent.resolve() / files[0].name for _, files in found)
    return [next((folder for folder in path.parents[::-1] if folder in folders), None) for path in paths]


def _joined(image: Input, role: MaskSource | None, pattern: StrPath, paths: list[Path]) -> Input:
    if len(paths) != 1:
        listed = " and ".join(map(str, paths[:2]))
        problem = f"Both {listed} could belong to it." if paths else f"No file of {pattern} belongs to it."
        return replace(image, problem=image.problem or problem)
    path = paths[0].absolute()
    if role is None:
        return replace(image, files=(*image.files, path))
    return replace(image, masks=(*image.masks, replace(role, source=path)))


def _with_examples(inputs: list[Input], images: list[PathMatch], text: StrPath, files: list[PathMatch]) -> list[Input]:
    """Give each image its examples. One file is that of the image whose name starts its own, or else that of all."""
    if is_pattern(text):
        pairs = pair(images, files)
    else:
        stem = Path(text).name.casefold()
        named = [each for each in inputs if re.match(rf"{re.escape(each.name.casefold())}[\W_]", stem)]
        owners = [max(named, key=lambda each: len(each.name))] if named else inputs
        pairs = [[Path(text)] if owners is inputs or each in owners else [] for each in inputs]
    if not any(pairs):
        raise InputError(f"No file of {text} belongs to an image such as {images[0].path}.")
    if several := next((paths for paths in pairs if len(paths) > 1), None):
        raise InputError(f"Both {several[0]} and {several[1]} could be the examples of one image.")
    return [
        replace(each, examples=paths[0].absolute() if paths else None)
        for each, paths in zip(inputs, pairs, strict=True)
    ]


def _each_series(image: Input) -> list[Input]:
    count = 1
    with suppress(InputError):  # Opening it gives the cause.
        count = len(series_of(image.files[0])) if image.series is None else 1
    numbered = [replace(image, name=f"{image.name}_series{number}", series=number) for number in range(1, count + 1)]
    return numbered if count > 1 else [image]
