"""Finding the images that a table means, however it spells their paths."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from napari_flock.annotation.catalogue import path_keys, positions
from napari_flock.annotation.scanning import Listing
from napari_flock.io.pictures import SUFFIXES

NO_IMAGE, SEVERAL_IMAGES = -1, -2

_TYPOGRAPHY = str.maketrans({"\\": "/", "’": "'", "\u2018": "'", "–": "-", "—": "-", "“": '"', "”": '"'})
_DETOURS = re.compile(r"^(\./)+|(?<=/)(\.?/)+")


def match_paths(keys: Sequence[str], listing: Listing) -> np.ndarray:
    """Return for each key its file's number, `NO_IMAGE` or `SEVERAL_IMAGES`.

    A key may be a relative path with either slash and in any letter case, the end of one (a bare name, with or
    without its suffix), or a path from further up, on this computer or another.
    """
    files = positions(path_keys(keys), path_keys(listing.paths))
    rest = np.flatnonzero(files < 0).tolist()
    if not rest:
        return files
    named = [
        (_folded(name), file)
        for file, path in enumerate(listing.paths)
        for name in listing.channel_files.get(path, (path,))
    ]
    whole, spelled = _lookup(named), {at: _folded(keys[at]) for at in rest}
    for at, key in spelled.items():
        files[at] = whole.get(key, NO_IMAGE)
    spelled = {at: key for at, key in spelled.items() if files[at] == NO_IMAGE}
    if spelled:
        wanted = set(spelled.values())
        ends = _lookup((end, file) for name, file in named for end in _endings(name) if end in wanted)
        for at, key in spelled.items():
            files[at] = ends.get(key, NO_IMAGE)
        above = {at: key for at, key in spelled.items() if files[at] == NO_IMAGE}
        _match_from_above(above, whole, _folded(listing.folder.as_posix()), files)
    return files


def _match_from_above(keys: dict[int, str], whole: dict[str, int], folder: str, files: np.ndarray) -> None:
    """Fill in the keys that start with some place's name, if that place can only be this folder."""
    places: defaultdict[str, dict[int, int]] = defaultdict(dict)
    for at, key in keys.items():
        for slash in (position for position, character in enumerate(key[:4096]) if character == "/"):
            if key[slash + 1 :] in whole:
                places[key[:slash]][at] = whole[key[slash + 1 :]]
                break
    # A table of several plates has the same file names in each, so two places never both stand for this one.
    ours = [place for place in places if f"/{folder}".endswith(f"/{place}")]
    ours = ours or [place for place in places if place.rpartition("/")[2] == folder.rpartition("/")[2]][:2]
    if not ours and not (files >= 0).any():
        ours = list(places)
    if len(ours) == 1 or all(f"/{folder}".endswith(f"/{place}") for place in ours):
        for place in ours:
            files[list(places[place])] = list(places[place].values())


def _folded(path: str) -> str:
    path = path if path.isascii() else unicodedata.normalize("NFKC", path)
    return _DETOURS.sub("", path.strip().translate(_TYPOGRAPHY).casefold())


def _endings(path: str) -> list[str]:
    parts = path.split("/")
    endings = ["/".join(parts[start:]) for start in range(len(parts))]
    suffix = path[path.rfind(".") :]
    return endings + [ending.removesuffix(suffix) for ending in endings if suffix in SUFFIXES]


def _lookup(pairs: Iterable[tuple[str, int]]) -> dict[str, int]:
    found: dict[str, int] = {}
    for name, file in pairs:
        found[name] = file if found.get(name, file) == file else SEVERAL_IMAGES
    return found
