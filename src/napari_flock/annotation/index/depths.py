"""Each picture's bit depth, and whether a label has learned enough of it.

Nothing in a file says how its 16-bit values relate to another's 8-bit ones, so each depth has an intensity range of its
own, and what a label has learned at one says nothing sure of another.
"""

import threading
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from napari_flock.annotation.folder.catalogue import Catalogue
from napari_flock.annotation.index.vectors import VectorStore
from napari_flock.annotation.project.statuses import Status
from napari_flock.errors import InputError
from napari_flock.execution import Job
from napari_flock.features.extractor import WORKING_SIDE
from napari_flock.features.scale import DEPTHS, IntensityScale, depth_of
from napari_flock.io.pictures import load_picture

NOT_READ = -1

_ALWAYS_BYTES = (".jpg", ".jpeg", ".bmp", ".gif", ".webp")
# Many files tell their depth by their name alone. More would make progress and cancelling coarser.
_FILES_PER_TASK = 64
_OTHER_UNITS = 3
"""Cameras' depths lie at least two bits, a factor of 4, apart. Two samples of one kind differ by far less."""
_OTHER_UNITS_BY_TOP = 8
"""The same, with only the bright end to go by, which depends more on what the pictures show."""


class Depths:
    """The depths of a catalogue's files, found once for each content.

    Attributes
    ----------
    codes : ndarray
        For each file its place in `DEPTHS`, or `NOT_READ`.
    """

    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue = catalogue
        self._store = VectorStore(catalogue.cache.below("depths"), 1)
        self._lock = threading.Lock()
        self.codes = np.full(len(catalogue), NOT_READ, np.int8)

    def note(self, files: np.ndarray, depths: list[str]) -> None:
        """Remember the depths of files that have been read."""
        self.codes[files] = [list(DEPTHS).index(depth) for depth in depths]
        with self._lock:
            self._store.add(self._catalogue.digests[files], self.codes[files, None])

    def complete(self, files: np.ndarray, job: Job) -> None:
        """Find the depths of ``files``, reading those that are not in the cache."""
        catalogue, files = self._catalogue, files[self.codes[files] == NOT_READ]
        if not len(files):
            return
        with self._lock:
            self._store.check()
            slots = self._store.slots(catalogue.digests[files])
            self.codes[files[slots >= 0]] = self._store.read(slots[slots >= 0])[:, 0]
        files = files[slots < 0]
        parts = [files[start : start + _FILES_PER_TASK] for start in range(0, len(files), _FILES_PER_TASK)]
        found: dict[int, str] = {}
        try:
            for part in replace(job, scheduler="threads").map(self._read, parts, "Reading bit depths"):
                found |= part
        finally:
            if found:
                self.note(np.array(list(found)), list(found.values()))

    def among(self, files: np.ndarray) -> set[str]:
        """Return the depths that some files, or those in a mask, have."""
        codes = self.codes[files]
        return {depth for code, depth in enumerate(DEPTHS) if (codes == code).any()}

    def having(self, depths: Collection[str]) -> np.ndarray:
        """Return a mask of the files that have one of the depths."""
        return np.isin(self.codes, [list(DEPTHS).index(depth) for depth in depths])

    def learned(self, statuses: np.ndarray) -> set[str]:
        """Return the depths at which a label has a yes, and a no too if it has any."""
        yes, no = self.among(statuses == Status.YES), self.among(statuses == Status.NO)
        return yes & no if no else yes

    def check(self, files: np.ndarray, learned: Collection[str], label: str, advice: str) -> None:
        """Refuse to score files of a depth that the label has not learned."""
        if others := self.among(files) - set(learned):
            strange = files[self.having(others)[files]]
            examples = ", ".join(self._catalogue.paths[file] for file in np.sort(strange)[:3])
            known = f"only {_spelled(learned)} images" if learned else "no bit depth from both yeses and noes"
            raise InputError(
                f"“{label}” has learned {known}, and brightness cannot be compared across bit depths. "
                f"Unmarked {_spelled(others)} images: {len(strange):,}, such as {examples}. {advice}"
            )

    def _read(self, files: np.ndarray) -> dict[int, str]:
        found = {}
        for file in files.tolist():
            source = self._catalogue.listing.files(file)
            if all(path.lower().endswith(_ALWAYS_BYTES) for path in source):
                found[file] = "byte"
                continue
            try:
                found[file] = depth_of(load_picture(source, at_least=WORKING_SIDE))
            except InputError as error:
                self._catalogue.unreadable[file] = str(error)
        return found


def check_scales(trained: IntensityScale, here: IntensityScale, label: str) -> None:
    """Refuse a folder whose values are in other units than those on which a label was trained."""
    advice = "Convert the images as those were, or train the label anew here."
    if not (shared := trained.ranges.keys() & here.ranges.keys()):
        raise InputError(
            f"“{label}” was trained on {_spelled(trained.ranges)} images, and these are {_spelled(here.ranges)}. "
            f"Brightness cannot be compared across bit depths. {advice}"
        )
    for depth in shared - {"byte"}:  # One file type holds 12, 14 or 16 bits, and floats run to 1 or to 255.
        (their_low, their_high), (low, high) = np.broadcast_arrays(trained.ranges[depth], here.ranges[depth])
        # A folder with nothing bright in it has a lower top as well, but keeps its background.
        dimmer = (_OTHER_UNITS * high < their_high) & (_OTHER_UNITS * low < their_low) & (their_low > 0)
        factor = np.where(
            their_low > 0, np.where(low > _OTHER_UNITS * their_low, _OTHER_UNITS, np.nan), _OTHER_UNITS_BY_TOP
        )
        if (their_high > 0).all() and (dimmer.all() or (high > factor * their_high).all()):
            raise InputError(
                f"“{label}” was trained on values from {their_low.min():.5g} to {their_high.max():.5g}, and these "
                f"images run from {low.min():.5g} to {high.max():.5g}, as if they had another bit depth or unit. "
                f"{advice}"
            )


def _spelled(depths: Collection[str]) -> str:
    return " and ".join(name for depth, name in DEPTHS.items() if depth in depths)
