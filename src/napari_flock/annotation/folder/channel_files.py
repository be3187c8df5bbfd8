"""Telling from their names which files are the channels of one image."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from napari_flock.annotation.folder.patterns import path_parts
from napari_flock.errors import InputError

EXAMPLE = "*_{channel}.tif"

_GUID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_STAINS = r"dapi|hoechst|[egcyr]{1,2}fp|fitc|tritc|txred|mcherry|cy\d|brightfield|bf|dic|phase|red|green|blue|yellow"
# Each has three groups: what names the image before the channel, the channel, and what names it after.
_SCHEMES = [
    re.compile(f"(?i){expression}")
    for expression in (
        r"(.*[_\-. ](?:channel|ch|c|w))(\d{1,3})(?!\d)([^/]*)",  # _ch1; Opera's -ch1sk1fk1fl1
        rf"(.*_w)(\d)(?:{_GUID}|[a-z][^_/]*?)([_.][^/]*)",  # ImageXpress's _w1 and GUID; MetaMorph's _w1DAPI
        r"(.*[a-p]\d\df\d+d)(\d)(\.[^/]*)",  # Cellomics: B02f00d0
        r"(.*t\d+f\d+l\d+)a\d+z(?=\d+c(\d+)\.)(\d+)c\d+\.[^/]*",  # Yokogawa, whose action changes with the channel
        r"(.*[( ]wv )([^)/]+?)((?: z ?\d+| time [^)/]*)*\)[^/]*)",  # IN Cell: (fld 1 wv DAPI - DAPI)
        rf"(.*[_\-. ])({_STAINS})([_\-. ][^/]*)",
    )
]
_PREVIEW = re.compile(rf"(?i)_w\d_thumb(?:{_GUID})?\.[^/]*$")
_MOST_LIKELY_CHANNELS = 12  # More files than this that differ in “_c7” are likelier to be cells.
_TRIED_ON = 3000  # Of the names, enough to hold whole images of any likely number of channels many times over.

_Named = tuple[tuple[str, ...], str] | None
"""What a file's name says of its image, and its channel."""


class Grouping(NamedTuple):
    """Files sorted into images.

    Attributes
    ----------
    images : list of list of int
        The places of each image's files, in the order of the channels.
    channels : tuple of str
        Empty if no files were joined.
    problems : dict
        The paths that were left out, each with its reason.
    """

    images: list[list[int]]
    channels: tuple[str, ...]
    problems: dict[str, str]


def check_channel_pattern(pattern: str) -> None:
    """Refuse a pattern that cannot be used, or that names no channel."""
    _by_pattern([], pattern)


def group_channel_files(paths: Sequence[str], pattern: str | None) -> Grouping:
    """Group sorted paths by a pattern with a ``{channel}`` field, or else by the known scheme that fits."""
    named = _by_scheme(paths, _best_scheme(paths)) if pattern is None else _by_pattern(paths, pattern)
    groups: defaultdict[tuple[str, ...], list[tuple[str, int]]] = defaultdict(list)
    singles, problems = [], {}
    for file, (path, name) in enumerate(zip(paths, named, strict=True)):
        if _PREVIEW.search(path):
            problems[path] = "It is the microscope's preview of another file."
        elif name is None and pattern is not None:
            problems[path] = f"Its name does not fit the pattern of the channel files, {pattern}"
        elif name is None:
            singles.append([file])
        else:
            groups[name[0]].append((name[1], file))
    order = {channel: _in_order(channel) for channel in {name[1] for name in named if name}}
    found = [tuple(zip(*sorted(group, key=lambda pair: order[pair[0]]), strict=True)) for group in groups.values()]
    layouts = Counter(channels for channels, _ in found if 1 < len(channels) == len(set(channels)))
    if not layouts:
        return Grouping([[file] for file in range(len(paths))], (), {})
    usual = max(layouts, key=lambda layout: (layouts[layout], len(layout)))
    for channels, files in found:
        if channels != usual:
            theirs, others = (f"[{', '.join(names)}]" for names in (channels, usual))
            problems[paths[files[0]]] = f"It has files for channels {theirs}; the folder's other images have {others}."
    return Grouping([list(files) for channels, files in found if channels == usual] + singles, usual, problems)


def looks_split_by_channel(paths: Sequence[str]) -> bool:
    """Tell whether most of the first paths differ from another only by their channel."""
    first = [path for path in paths[:600] if not _PREVIEW.search(path)]
    return any(_n_joined(_by_scheme(first, scheme), _MOST_LIKELY_CHANNELS) > 0.8 * len(first) for scheme in _SCHEMES)


def _best_scheme(paths: Sequence[str]) -> re.Pattern[str]:
    # Runs from the start, the middle and the end, since an image's files are neighbours.
    starts = range(0, len(paths), max(_TRIED_ON, len(paths) // 3))
    tried = [path for start in starts for path in paths[start : start + _TRIED_ON] if not _PREVIEW.search(path)]
    # The first scheme that joins most of the files is taken, so that a few more files do not change the choice.
    return max(_SCHEMES, key=lambda scheme: min(_n_joined(_by_scheme(tried, scheme), len(tried)), len(tried) // 2 + 1))


def _by_scheme(paths: Sequence[str], scheme: re.Pattern[str]) -> list[_Named]:
    present = set(paths)

    def is_well(match: re.Match[str]) -> bool:
        """Whether “C03” is a well of row C, as a neighbour in row B or D shows."""
        start, end = match[1][:-1], match.string[match.end(1) :]
        return match[1].endswith("C") and len(match[2]) == 2 and any(start + row + end in present for row in "BD")

    return [
        ((match[1], match[3]), _spelled(match[2])) if match and not is_well(match) else None
        for match in map(scheme.fullmatch, paths)
    ]


def _by_pattern(paths: Sequence[str], pattern: str) -> list[_Named]:
    names, found = path_parts(paths, pattern)
    names = [name.casefold() for name in names]
    if names.count("channel") != 1:
        raise InputError(f"The pattern “{pattern}” needs one field named channel, as in {EXAMPLE}.")
    at, parts = names.index("channel"), [part.to_pylist() for part in found.flatten()]

    def named_by(places: list[int]) -> list[_Named]:
        keys = zip(*(parts[place] for place in places if place != at), strict=True)
        return [(key, _spelled(channel)) if channel else None for key, channel in zip(keys, parts[at], strict=True)]

    # Stars name the image too, unless nothing is joined that way: then they hold what differs, such as a serial number.
    everything = list(range(len(names)))
    tries = [everything, [place for place in everything if names[place] != "*" or place < at]]
    if set(names) - {"", "*", "channel"}:
        tries.append([place for place in everything if names[place] != "*"])
    return max(map(named_by, tries), key=lambda named: _n_joined(named, len(paths)))


def _n_joined(named: list[_Named], most: int) -> int:
    """Count the files in groups of two to ``most`` that have no channel twice."""
    names = [name for name in named if name]
    sizes, distinct = Counter(key for key, _ in names), Counter(key for key, _ in set(names))
    return sum(size for key, size in sizes.items() if 1 < size == distinct[key] <= most)


def _spelled(channel: str) -> str:
    return (channel.lstrip("0") or "0") if channel.isdecimal() else channel.casefold()


def _in_order(channel: str) -> tuple[int, list[str]]:
    """Sort red, green and blue as they are shown, and other names with their numbers by value."""
    colours = ("red", "green", "blue")
    parts = [part.zfill(20) if part.isdecimal() else part for part in re.split(r"(\d+)", channel)]
    return colours.index(channel) if channel in colours else len(colours), parts
