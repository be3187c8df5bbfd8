"""Finding the images that a table means, however it spells their paths."""

import filecmp
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from urllib.parse import parse_qsl, unquote

import numpy as np

from napari_flock.annotation.folder.catalogue import positions
from napari_flock.annotation.folder.scanning import Listing, path_keys
from napari_flock.io.filenames import PICTURE_SUFFIXES
from napari_flock.io.tables.table_reading import names_a_picture

NO_IMAGE, SEVERAL_IMAGES, ELSEWHERE = -1, -2, -3

_TYPOGRAPHY = str.maketrans({"\\": "/", "’": "'", "\u2018": "'", "–": "-", "—": "-", "“": '"', "”": '"'})
_DETOURS = re.compile(r"^(\./)+|(?<=/)(\.?/)+")
_NUMBERING = re.compile(r"\d+|(?<=[_\- ])[a-z]$")
# More would be surer, but each is looked up on a disk that may be slow.
_FILES_COMPARED = 5


def match_paths(
    keys: Sequence[str], listing: Listing, *, root: str | None = None, any_root: bool = False
) -> np.ndarray:
    """Return for each key its file's number, `NO_IMAGE`, `SEVERAL_IMAGES`, or `ELSEWHERE` for a namesake.

    A key may be a relative path with either slash and in any letter case, the end of one (a bare name, with or
    without its suffix), a path from further up, on this computer or another, or a URL. ``root`` is what the keys
    call the folder. With ``any_root``, it may have any name there, as long as they speak of no second folder.
    """
    files = positions(path_keys(keys), listing.keys)
    rest = np.flatnonzero(files < 0).tolist()
    if not rest:
        return files
    named = [
        (_folded(name), file)
        for file, path in enumerate(listing.paths)
        for name in listing.channel_files.get(path, (path,))
    ]
    whole = _lookup(named)
    # A name may really hold “%20”, so a key is decoded only if no file is called what it says.
    names = {name.rpartition("/")[2] for name in whole}
    folders = {part for name in whole if "%" in name for part in name.split("/")[:-1] if "%" in part}
    written = {at: keys[at] if _is_literal(_folded(keys[at]), names, folders) else _decoded(keys[at]) for at in rest}
    spelled = {at: _folded(key) for at, key in written.items()}
    for at, key in spelled.items():
        files[at] = whole.get(key, NO_IMAGE)
    spelled = {at: key for at, key in spelled.items() if files[at] == NO_IMAGE}
    if spelled:
        wanted = set(spelled.values())
        ends = _lookup((end, file) for name, file in named for end in _endings(name) if end in wanted)
        for at, key in spelled.items():
            files[at] = ends.get(key, NO_IMAGE)
        places = _places({at: key for at, key in spelled.items() if files[at] == NO_IMAGE}, whole)
        if root:
            ending = f"/{_folded(_decoded(root)).strip('/')}"
            ours = [place for place in places if f"/{place}".endswith(ending)]
        else:
            ours = _ours(places, written, listing)
            if any_root and not ours and len(places) == 1 and not (files >= 0).any():
                ours = list(places)
        for place, found in places.items():
            files[list(found)] = list(found.values()) if place in ours else ELSEWHERE
    return files


def _is_literal(key: str, names: set[str], folders: set[str]) -> bool:
    *above, name = key.split("/")
    return ("%" in name and name in names) or not folders.isdisjoint(above)


def _decoded(key: str) -> str:
    """Return the path in a URL, or in its query, without percent-encoding."""
    path, _, query = key.partition("?")
    if query and not names_a_picture(key):
        key = path
    return next((value for _, value in parse_qsl(query.replace("+", "%2B")) if names_a_picture(value)), unquote(key))


def _places(keys: dict[int, str], whole: dict[str, int]) -> dict[str, dict[int, int]]:
    """Return the files that the keys end in, by what stands before."""
    places: defaultdict[str, dict[int, int]] = defaultdict(dict)
    for at, key in keys.items():
        for slash in (position for position, character in enumerate(key[:4096]) if character == "/"):
            if key[slash + 1 :] in whole:
                places[key[:slash]][at] = whole[key[slash + 1 :]]
                break
    return places


def _ours(places: dict[str, dict[int, int]], written: dict[int, str], listing: Listing) -> list[str]:
    """Return the places that are this folder. Plates have the same file names, so a name alone proves nothing."""
    folder = _folded(listing.folder.as_posix())
    if exact := [place for place in places if f"/{folder}".endswith(f"/{place.removeprefix('file:/')}")]:
        return exact
    same = {place: _same_files(found, written, listing) for place, found in places.items()}
    likely = [place for place in places if same[place]]
    likely = likely or [place for place in places if same[place] is None and _same_name(place, folder)]
    return likely if len(likely) == 1 else []


def _same_files(found: dict[int, int], written: dict[int, str], listing: Listing) -> bool | None:
    """Tell whether a few keys lead to copies of our files; None if they lead to nothing on this computer."""
    verdicts = []
    for at, file in islice(found.items(), _FILES_COMPARED):
        key = written[at].replace("\\", "/").removeprefix("file://")
        if file >= 0 and not key.startswith("//"):  # A table does not get to name a server to connect to.
            starts = [Path()] if Path(key).is_absolute() else listing.folder.parents
            for theirs in islice(filter(os.path.isfile, (start / key for start in starts)), 1):
                with suppress(OSError):
                    verdicts.append(any(filecmp.cmp(theirs, ours, shallow=False) for ours in listing.files(file)))
    return all(verdicts) if verdicts else None


def _same_name(place: str, folder: str) -> bool:
    """Tell whether two paths end alike, and part at names that are not numbered like “plate1” and “plate2”."""
    for depth, (theirs, ours) in enumerate(zip(reversed(place.split("/")), reversed(folder.split("/")), strict=False)):
        if theirs != ours:
            return depth > 0 and _NUMBERING.sub("#", theirs) != _NUMBERING.sub("#", ours)
    return True


def _folded(path: str) -> str:
    path = path if path.isascii() else unicodedata.normalize("NFKC", path)
    return _DETOURS.sub("", path.strip().translate(_TYPOGRAPHY).casefold())


def _endings(path: str) -> list[str]:
    parts = path.split("/")
    endings = ["/".join(parts[start:]) for start in range(len(parts))]
    suffix = path[path.rfind(".") :]
    return endings + [ending.removesuffix(suffix) for ending in endings if suffix in PICTURE_SUFFIXES]


def _lookup(pairs: Iterable[tuple[str, int]]) -> dict[str, int]:
    found: dict[str, int] = {}
    for name, file in pairs:
        found[name] = file if found.get(name, file) == file else SEVERAL_IMAGES
    return found
