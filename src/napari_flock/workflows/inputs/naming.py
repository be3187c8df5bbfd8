"""What each image of a run is called in the table, and what its label file is called."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from napari_flock.io import filenames
from napari_flock.io.bands import band_names

_BIDS_NAME = re.compile(r"(sub-[^_]+(?:_[a-z]+-[^_]+)*)_[A-Za-z0-9]+")


def label_file_name(image: str, suffix: str) -> str:
    """Return the name of the label file of the image called ``image``."""
    return f"{image}_{'dseg' if suffix in filenames.NIFTI else 'classes'}{suffix}"


def image_names(found: Sequence[Sequence[Path]]) -> list[str]:
    """Name each image by its file, with as much of its path as it takes to differ, also in letter case."""
    # Links keep their own names. Bytes that are no text could not go into a table.
    absolute = (os.path.abspath(files[0]) for files in found)  # noqa: PTH100
    paths = [Path(re.sub("[\ud800-\udfff]", "_", path)) for path in absolute]
    full = [filenames.stem(path) for path in paths]
    names = []
    for path, stem, files in zip(paths, full, found, strict=True):
        band = band_names.band_of(path) if len(files) > 1 else None
        subject = _BIDS_NAME.fullmatch(stem)
        names.append((band["product"] or path.parent.name) if band else subject[1] if subject else stem)

    def clashes() -> list[list[int]]:
        groups: dict[str, list[int]] = defaultdict(list)
        for index, name in enumerate(names):
            groups[filenames.folded(name)].append(index)
        return [group for group in groups.values() if len(group) > 1]

    for group in clashes():
        own = band_names.differing_parts(["_".join(paths[index].parent.parts[1:]) for index in group])
        for index, folders in zip(group, own, strict=True):
            stem = full[index] if len(found[index]) == 1 else names[index]
            names[index] = f"{folders}_{stem}" if len(set(own)) > 1 else stem
    for group in clashes():
        for index in group:
            names[index] += filenames.suffix(paths[index]).replace(".", "_")
    used = Counter(map(filenames.folded, names))
    for group in clashes():
        number = 1
        for index in group:
            while used[filenames.folded(f"{names[index]}_{number}")]:
                number += 1
            names[index] = f"{names[index]}_{number}"
            used[filenames.folded(names[index])] += 1
    return names
