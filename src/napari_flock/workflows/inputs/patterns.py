"""Path patterns, and what their wildcards match.

``*`` stands for any part of one name, and ``**`` for any depth of folders. No other character is special.
Names with a wildcard are matched in any letter case.
"""

import itertools
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from napari_flock.errors import InputError
from napari_flock.io import filenames

MOST_PATTERN_CHARACTERS = 4096  # The longest path that Linux takes.


@dataclass(frozen=True)
class PathMatch:
    """A path, and what each ``*`` of its pattern stood for, in lower case.

    ``words`` has the same texts widened to whole words: ``sub-01`` where ``sub-*_T1w`` matched ``01``.
    ``depths`` says how many folders above the file each was found. ``crossed`` has the folders that ``**`` stood for.
    """

    path: Path
    captures: tuple[str, ...] = ()
    words: tuple[str, ...] = ()
    depths: tuple[int, ...] = ()
    crossed: tuple[str, ...] = ()


def is_pattern(text: filenames.StrPath) -> bool:
    """Whether ``text`` has a wildcard, and is not simply the name of something."""
    return "*" in os.fspath(text) and not os.path.lexists(text)


def fixed_folder(pattern: filenames.StrPath) -> Path:
    """Return the folder below which a pattern looks."""
    parts = Path(os.path.expanduser(pattern)).parts  # noqa: PTH111
    return Path(*itertools.takewhile(lambda part: "*" not in part, parts))


def expand(pattern: filenames.StrPath) -> list[PathMatch]:
    """Return what a pattern matches, hidden files apart, in natural order."""
    if len(text := os.fspath(pattern)) > MOST_PATTERN_CHARACTERS or "\0" in text:
        raise InputError(f"A pattern has at most {MOST_PATTERN_CHARACTERS:,} characters, and no NUL among them.")
    found = [PathMatch(Path())]
    parts = Path(os.path.expanduser(text)).parts  # noqa: PTH111 (pathlib raises on an unknown user)
    for part in parts:
        step = (longer for match in found for longer in _descend(match, part))
        found = list({os.path.normpath(match.path): match for match in step}.values())
    depths = tuple(
        len(parts) - at for at, part in enumerate(parts, 1) if part != "**" for _ in re.findall(r"\*+", part)
    )
    return sorted(
        (replace(match, depths=depths) for match in found), key=lambda match: filenames.natural_order(match.path)
    )


def _descend(match: PathMatch, part: str) -> Iterator[PathMatch]:
    if "*" not in part:
        if os.path.lexists(match.path / part):
            yield replace(match, path=match.path / part)
    elif part == "**":
        for folder, folders, _ in os.walk(match.path):
            folders[:] = [name for name in folders if not name.startswith(".") and not filenames.suffix(name)]
            yield replace(match, path=Path(folder), crossed=match.crossed + Path(folder).relative_to(match.path).parts)
    elif filenames.is_folder(match.path):
        first, *middle, last = map(re.escape, re.split(r"\*+", part))
        # Atomic groups take each literal at its first place, so that no pattern can backtrack for long.
        regex = re.compile(first + "".join(f"(?>(.*?){text})" for text in middle) + f"(.*){last}", re.I | re.S)
        for child in filenames.visible_children(match.path):
            if found := regex.fullmatch(child.name):
                spans = [found.span(group) for group in range(1, regex.groups + 1)]
                captures = tuple(child.name[start:end].casefold() for start, end in spans)
                words = tuple(_widened(child.name, *span).casefold() for span in spans)
                yield replace(match, path=child, captures=match.captures + captures, words=match.words + words)


def _widened(name: str, start: int, end: int) -> str:
    return re.split("[_. ]", name[:start])[-1] + name[start:end] + re.split("[_. ]", name[end:])[0]
