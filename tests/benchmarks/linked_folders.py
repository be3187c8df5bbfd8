"""Large folders that are indexed and marked, for timing.

One is made of links to 2,000 cell crops. Each link is given a vector of its own, mixed from the crops' real ones, since
computing a million would take hours.
"""

import json
import os
import shutil
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tifffile
from cell_crops import write_cells

N_CROPS = 2000
LABEL = "spots"


class Linked(NamedTuple):
    """A folder, and the numbers of the crops that have spots."""

    folder: Path
    spotted: set[int]


def link_crops(crops, folder, count):
    """Fill the folder with links. A link's name ends in the number of its crop."""
    files = sorted(map(str, crops.glob("*/*.tif")))
    for number in range(count):
        if number % 10_000 == 0:
            (plate := folder / f"plate{number // 10_000:03d}").mkdir(parents=True)
        os.link(files[number % N_CROPS], f"{plate}/A{1 + number % 12:02d}_{number:07d}_{number % N_CROPS}.tif")


def crop_of(path):
    return int(path[path.rindex("_") + 1 : -4])


def crop_classes(folder):
    """Return each crop's class, one of eight: whether each of its channels is brighter than in most crops."""
    means = np.array([tifffile.imread(file).mean(axis=(1, 2)) for file in sorted(folder.parent.glob("crops/*/*.tif"))])
    return [f"class {code}" for code in (means > np.median(means, axis=0)) @ [1, 2, 4]]


def linked_folder(place, count, n_marks):
    """Return the folder at `place` with its first marks, making only what is not there from an earlier run."""
    from napari_flock import Annotator

    crops, folder, listed, marks = (place / name for name in ("crops", "links", "spotted.json", "marks.sqlite"))
    if not listed.exists():
        shutil.rmtree(place, ignore_errors=True)
        positives = write_cells(crops, N_CROPS)
        names = sorted(path.relative_to(crops).as_posix() for path in crops.glob("*/*.tif"))
        link_crops(crops, folder, count)
        listed.write_text(json.dumps([number for number, name in enumerate(names) if name in positives]))
    spotted = json.loads(listed.read_text())
    with Annotator(crops, features="classic") as small:
        small.index()
        source = small.parts.index.source
    if not marks.exists() or not (folder / source.cache.path.relative_to(crops)).exists():
        seed_index(source, folder, spotted, n_marks)
        shutil.copyfile(folder / ".napari-flock" / marks.name, marks)
    shutil.copyfile(marks, folder / ".napari-flock" / marks.name)
    return Linked(folder, set(spotted))


def seed_index(source, folder, spotted, n_marks):
    """Give the links their vectors, and mark some: a third yes, as after many pages of suggestions."""
    from napari_flock import Annotator
    from napari_flock.annotation.index.picture_vectors import PictureVectors

    real = source.vectors(np.arange(N_CROPS))[:].astype(np.float32)
    shutil.rmtree(folder / ".napari-flock", ignore_errors=True)
    with Annotator(folder, features="classic") as large:
        catalogue, random = large.catalogue, np.random.default_rng(0)
        for name in source.catalogue.cache.names("[cer]*"):  # The contrast, the extractor and the way of reading.
            catalogue.cache.write(name, bytes(source.catalogue.cache.read(name)))
        vectors = PictureVectors(catalogue, source.extractor)
        numbers = np.array([crop_of(path) for path in catalogue.paths])
        catalogue.digests[:] = random.integers(2, 2**62, len(catalogue))
        for files in np.array_split(catalogue.shuffled, 1 + len(catalogue) // 8192):
            others = real[random.integers(N_CROPS, size=len(files))] - real[random.integers(N_CROPS, size=len(files))]
            vectors._store.add(catalogue.digests[files], real[numbers[files]] + 0.25 * others)
        vectors.depths.note(catalogue.shuffled, [*source.depths.among(source.slots >= 0)] * len(catalogue))
        catalogue.save()
        large.index(rescan=False)
        is_yes = np.isin(numbers, spotted)
        yes, no = (
            [catalogue.paths[file] for file in random.choice(np.flatnonzero(chosen), count, replace=False)]
            for chosen, count in ((is_yes, n_marks // 3), (~is_yes, n_marks - n_marks // 3))
        )
        for page in range(n_marks // 50):
            large.mark(LABEL, yes=yes[page :: n_marks // 50], no=no[page :: n_marks // 50])
