"""Pairing each image with its other contrasts and masks: by what the wildcards match, and by where the files lie."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from napari_flock.io import filenames
from napari_flock.io.bands.band_names import differing_parts
from napari_flock.workflows.inputs.patterns import PathMatch

Folders = tuple[str, ...]


def pair(images: Sequence[PathMatch], companions: Sequence[PathMatch]) -> list[list[Path]]:
    """Return, for each image, the companions that belong to it: one, if all is well.

    Their wildcards must stand for the same text, and their folders must not speak against it. So ``day1/A01_mask`` is
    never the mask of ``day2/A01``, while ``masks/day1/A01`` is that of ``images/day1/A01``.
    """
    if not companions:
        return [[] for _ in images]
    own, theirs = _folders(images, companions)
    telling = _telling_names(own, theirs)
    wanted, keys = _wildcard_texts(images, companions)
    by_key: dict[object, list[int]] = defaultdict(list)
    for index, (key, folders) in enumerate(zip(keys, theirs, strict=True)):
        by_key[key, *(name for name in folders if name in telling)].append(index)
    pairs = [
        [
            index
            for index in by_key.get((key, *(name for name in folders if name in telling)), ())
            if not _is_in_another_of_a_series(companions[index], theirs[index], folders)
        ]
        for key, folders in zip(wanted, own, strict=True)
    ]
    # Where companions lie beside their images, one from elsewhere is a stray.
    beside = [[index for index in found if theirs[index] == folders] for found, folders in zip(pairs, own, strict=True)]
    pairs = beside if any(beside) else pairs

    # Wells called A01 on two plates: a mask that is known by that name alone does not say whose it is.
    namesakes = Counter((index, image.path.name) for image, found in zip(images, pairs, strict=True) for index in found)
    return [
        [
            companions[index].path
            for index in found
            if namesakes[index, image.path.name] == 1 or _names_a_folder(companions[index], folders, telling)
        ]
        for image, folders, found in zip(images, own, pairs, strict=True)
    ]


def _folders(*sides: Sequence[PathMatch]) -> list[list[Folders]]:
    """Return the folders of each file, below those that all share. A Sentinel-2 product's resolutions are one."""
    paths = [[Path(os.path.abspath(each.path).casefold()).parent.parts for each in side] for side in sides]  # noqa: PTH100
    shared = len(os.path.commonprefix([parts for side in paths for parts in side]))  # noqa: RUF071
    return [
        [tuple(name for name in parts[shared:] if not re.fullmatch("r[0-9]{2}m", name)) for parts in side]
        for side in paths
    ]


def _telling_names(own: Sequence[Folders], theirs: Sequence[Folders]) -> set[str]:
    """Return the folder names that occur on both sides, such as a day or a subject; not ``images`` or ``masks``."""
    return {name for folders in own for name in folders} & {name for folders in theirs for name in folders}


def _is_in_another_of_a_series(companion: PathMatch, its: Folders, images: Folders) -> bool:
    """Whether ``**`` led to ``day1`` for an image in ``day2``. A folder ``T2`` for files called T2 is no such case."""

    def unnumbered(name: str) -> str:
        return re.sub("[0-9]+", "0", name)

    strange = {name.casefold() for name in companion.crossed} - set(images)
    others = {unnumbered(name) for name in images if name not in its}
    return any(unnumbered(name) in others and name not in companion.path.name.casefold() for name in strange)


def _names_a_folder(companion: PathMatch, images: Folders, telling: set[str]) -> bool:
    """Whether a companion is that of a whole folder of images, as a subject's mask is that of each session."""
    texts = {*companion.words, *companion.captures, *map(str.casefold, companion.crossed)}
    return bool(texts & set(images)) or (not companion.captures and bool(telling & set(images)))


def _wildcard_texts(
    images: Sequence[PathMatch], companions: Sequence[PathMatch]
) -> tuple[Sequence[object], Sequence[object]]:
    """Return, for the images and for the companions, the texts that are equal in a pair.

    Where the images came from a pattern too, the wildcards of the two match the same text. Failing that, as when
    a shell has expanded the images, each wildcard is tied to one place in the images' paths: a folder, a word
    of the name, or its first words. The place is the same for all, so a missing file is never made up for.
    """
    exact = [image.captures for image in images], [each.captures for each in companions]
    if not companions[0].captures:  # As in **/mask.nii, where the folders say it all.
        return [()] * len(images), exact[1]
    if set(exact[0]) & set(exact[1]):
        return exact
    places = _places([image.path for image in images])
    image_columns: list[list[str | None]] = []
    companion_columns = []
    for column, depth in enumerate(companions[0].depths):
        readings = [
            [each.words[column] for each in companions],
            [filenames.stem(each.captures[column]).strip("_-. ") for each in companions],
        ]
        # The last star of *_mask* only stands for an ending that all share.
        ending = image_columns and len(set(readings[1])) == 1 and filenames.suffix(companions[0].captures[column])
        if any(readings[1]) and not ending:
            _, _, texts, found = max(
                (
                    (len(set(texts) & set(found)), place == ("folder", depth), texts, found)
                    for texts in readings
                    for place, found in places.items()
                ),
                key=lambda candidate: candidate[:2],
            )
            companion_columns.append(texts)
            image_columns.append(found)
    if not image_columns:
        return exact
    return list(zip(*image_columns, strict=True)), list(zip(*companion_columns, strict=True))


def _places(paths: Sequence[Path]) -> dict[tuple[str, int], list[str | None]]:
    """Return the text that each path has at each place that could identify it."""
    stems = [filenames.stem(path).casefold() for path in paths]
    places: dict[tuple[str, int], list[str | None]] = defaultdict(lambda: [None] * len(paths))
    places["stem", 0], places["differing", 0] = list(stems), list(differing_parts(stems))
    for index, (path, stem) in enumerate(zip(paths, stems, strict=True)):
        for position, word in enumerate(re.finditer("[^_. ]+", stem)):
            places["start", position][index], places["word", position][index] = stem[: word.end()], word.group()
        for depth, folder in enumerate(path.absolute().parent.parts[::-1], 1):
            places["folder", depth][index] = folder.casefold()
            places["folder's stem", depth][index] = Path(folder).stem.casefold()
    return places
