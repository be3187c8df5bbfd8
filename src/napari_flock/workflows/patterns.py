"""Path patterns, and pairing each image with its other contrasts and masks by what the wildcards match.

``*`` stands for any part of one name, and ``**`` for any depth of folders. No other character is special.
Names with a wildcard are matched in any letter case.
"""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from napari_flock.errors import InputError
from napari_flock.io import formats
from napari_flock.io.bands import differing_parts

MOST_PATTERN_CHARACTERS = 4096


@dataclass(frozen=True)
class Match:
    """A path, and what each ``*`` of its pattern stood for, in lower case.

    ``words`` has the same texts widened to whole words: ``sub-01`` where ``sub-*_T1w`` matched ``01``.
    ``depths`` says how many folders above the file each was found.
    """

    path: Path
    captures: tuple[str, ...] = ()
    words: tuple[str, ...] = ()
    depths: tuple[int, ...] = ()


def is_pattern(text: formats.StrPath) -> bool:
    """Whether ``text`` has a wildcard, and is not simply the name of something."""
    return "*" in os.fspath(text) and not os.path.lexists(text)


def expand(pattern: formats.StrPath) -> list[Match]:
    """Return what a pattern matches, hidden files apart, in natural order."""
    if len(text := os.fspath(pattern)) > MOST_PATTERN_CHARACTERS or "\0" in text:
        raise InputError(f"A pattern has at most {MOST_PATTERN_CHARACTERS:,} characters, and no NUL among them.")
    found = [Match(Path())]
    parts = Path(os.path.expanduser(text)).parts  # noqa: PTH111 (pathlib raises on an unknown user)
    for part in parts:
        step = (longer for match in found for longer in _descend(match, part))
        found = list({os.path.normpath(match.path): match for match in step}.values())
    depths = tuple(
        len(parts) - at for at, part in enumerate(parts, 1) if part != "**" for _ in re.findall(r"\*+", part)
    )
    return sorted(
        (replace(match, depths=depths) for match in found), key=lambda match: formats.natural_order(match.path)
    )


def _descend(match: Match, part: str) -> Iterator[Match]:
    if "*" not in part:
        if os.path.lexists(match.path / part):
            yield Match(match.path / part, match.captures, match.words)
    elif part == "**":
        for folder, folders, _ in os.walk(match.path):
            folders[:] = [name for name in folders if not name.startswith(".") and not formats.suffix(name)]
            yield Match(Path(folder), match.captures, match.words)
    elif formats.is_folder(match.path):
        first, *middle, last = map(re.escape, re.split(r"\*+", part))
        # Atomic groups take each literal at its first place, so that no pattern can backtrack for long.
        regex = re.compile(first + "".join(f"(?>(.*?){text})" for text in middle) + f"(.*){last}", re.I | re.S)
        for child in formats.visible_children(match.path):
            if found := regex.fullmatch(child.name):
                spans = [found.span(group) for group in range(1, regex.groups + 1)]
                captures = tuple(child.name[start:end].casefold() for start, end in spans)
                words = tuple(_widened(child.name, *span).casefold() for span in spans)
                yield Match(child, match.captures + captures, match.words + words)


def _widened(name: str, start: int, end: int) -> str:
    return re.split("[_. ]", name[:start])[-1] + name[start:end] + re.split("[_. ]", name[end:])[0]


def pair(images: Sequence[Match], companions: Sequence[Match]) -> list[list[Path]]:
    """Return, for each image, the companions that belong to it: one, if all is well.

    Where the images came from a pattern too, the wildcards of the two match the same text. Failing that, as when
    a shell has expanded the images, each wildcard is tied to one place in the images' paths: a folder, a word
    of the name, or its first words. The place is the same for all, so a missing file is never made up for.
    """
    exact = _looked_up([image.captures or None for image in images], [each.captures for each in companions], companions)
    if any(exact) or not companions:
        return exact
    places = _places([image.path for image in images])
    image_columns: list[list[str | None]] = []
    companion_columns = []
    for column, depth in enumerate(companions[0].depths):
        readings = [
            [each.words[column] for each in companions],
            [formats.stem(each.captures[column]).strip("_-. ") for each in companions],
        ]
        # The last star of *_mask* only stands for an ending that all share.
        ending = image_columns and len(set(readings[1])) == 1 and formats.suffix(companions[0].captures[column])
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
    return _looked_up(list(zip(*image_columns, strict=True)), list(zip(*companion_columns, strict=True)), companions)


def _looked_up(wanted: Sequence[object], keys: Sequence[object], companions: Sequence[Match]) -> list[list[Path]]:
    by_key: dict[object, list[Path]] = defaultdict(list)
    for key, companion in zip(keys, companions, strict=True):
        by_key[key].append(companion.path)
    return [by_key.get(key, []) for key in wanted]


def _places(paths: Sequence[Path]) -> dict[tuple[str, int], list[str | None]]:
    """Return the text that each path has at each place that could identify it."""
    stems = [formats.stem(path).casefold() for path in paths]
    places: dict[tuple[str, int], list[str | None]] = defaultdict(lambda: [None] * len(paths))
    places["stem", 0], places["differing", 0] = list(stems), list(differing_parts(stems))
    for index, (path, stem) in enumerate(zip(paths, stems, strict=True)):
        for position, word in enumerate(re.finditer("[^_. ]+", stem)):
            places["start", position][index], places["word", position][index] = stem[: word.end()], word.group()
        for depth, folder in enumerate(path.absolute().parent.parts[::-1], 1):
            places["folder", depth][index] = folder.casefold()
            places["folder's stem", depth][index] = Path(folder).stem.casefold()
    return places
