"""One picture to one vector, by a rule that is fitted to a folder once and never changes."""

import os
import threading
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from napari_flock.errors import InputError
from napari_flock.execution import Job, Progress
from napari_flock.features import words
from napari_flock.features.archive import pack, reading, unpack
from napari_flock.features.classic import classic_blocks
from napari_flock.features.deep import deep_blocks, middle_share
from napari_flock.features.loading import load_network
from napari_flock.features.network import Network
from napari_flock.features.scale import IntensityScale, checked, thinned

KINDS = ("deep", "classic", "words")
SAMPLE_SIZE = 64
"""How many of a folder's pictures, drawn at random, are enough for `Extractor.fit`."""
WORKING_SIDE = 256
"""Pictures are shrunk to less than this, so a decoder need not deliver more."""

_KIND = "feature extractor"
# Only an extractor that is focused needs this version. The others stay at 1, and so keep their fingerprints.
_VERSION = 2
# Bounds each picture that is kept of the sample (to a quarter of this), however many channels it has.
_SAMPLE_VALUES = 2**21
# Pixels. Such tiles are still enlarged by half or more at the smaller of the network's sides.
_SMALL_PICTURE = 100
# The sides at which pictures are measured and shown to the network. Enlarging small tiles further gains nothing.
_SIDES = {False: (224, 224), True: (128, 154)}
# A JPEG of a cell decodes at a quarter of its size for this, and four scales of texture still fit.
_QUICK_SIDE = 64
# Of a picture's variance, the most that may lie in fine detail for it to count as smooth. Blood cells under a
# microscope have 0.03 and lose little at the smaller side; photos have 0.08 or more, and small things in them.
_SMOOTH = 0.05
# The least `middle_share` of crops around a subject. Those of cells have 0.7. Tiles, photos and things that fill their
# frame have 0.3 to 0.45, and a part of their patches would not do.
_CENTRED = 0.6


@dataclass(frozen=True, eq=False)
class Extractor:
    """Turns (channels, height, width) pictures of any bit depth into comparable vectors.

    It can be called from several threads, and pickled for a cluster.

    Attributes
    ----------
    kind : {"deep", "classic", "words"}
        DINOv2 joined with the classic features; colour and texture alone; or counts of visual words.
    scale : IntensityScale
        The folder's intensity scale.
    small : bool
        Whether the folder's pictures are tiles of at most 100 pixels, or for "deep" smooth and not `focused`. They
        are measured at a smaller side, which takes half the work.
    focused : bool
        Whether the network sees only the patches that stand out, as it does of smooth crops around a subject.
    is_quick : bool
        Whether classic features are measured on a very small copy; see `quick`.
    blocks : tuple of int
        The lengths of the parts of a vector. Ranking starts by giving each part the same weight.
    """

    kind: str
    scale: IntensityScale
    small: bool
    blocks: tuple[int, ...] = ()
    vocabulary: dict[str, NDArray[np.float32]] = field(default_factory=dict, repr=False)
    weights_digest: str | None = None
    weights: str | None = None
    is_quick: bool = False
    focused: bool = False

    @classmethod
    def fit(
        cls,
        pictures: Iterable[NDArray[Any]],
        kind: str = "deep",
        *,
        weights: str | os.PathLike[str] | None = None,
        progress: Progress | None = None,
        cancel: threading.Event | None = None,
    ) -> "Extractor":
        """Fit the intensity scale, and for "words" the vocabulary, to a sample of a folder's pictures.

        Parameters
        ----------
        pictures : iterable of ndarray of shape (channels, height, width)
            About `SAMPLE_SIZE` pictures. Only a small copy of each is kept.
        kind : {"deep", "classic", "words"}, default "deep"
            The kind of features.
        weights : path, optional
            A folder that holds DINOv2's ``model.safetensors``. By default it is downloaded once.
        progress, cancel : optional
            See `napari_flock.execution.Job`.
        """
        if kind not in KINDS:
            raise InputError(f"There are no features called {kind!r}. Choose from {', '.join(KINDS)}.")
        job, folder = Job(progress, cancel), os.fspath(weights) if weights else None
        sample, sides = [], []
        for picture in map(checked, pictures):
            job.check()
            sides.append(max(picture.shape[1:]))
            sample.append(thinned(picture, min(WORKING_SIDE, int((_SAMPLE_VALUES / 4 / len(picture)) ** 0.5))))
        scale = IntensityScale.fit(sample)
        sample = [picture for picture in sample if scale.accepts(picture)]
        small = bool(np.quantile(sides, 0.9) <= _SMALL_PICTURE)
        focused = False
        if kind == "deep" and not small and _fine_detail(scale, sample) <= _SMOOTH:
            shares = [middle_share(scale.to_unit(picture, (_SIDES[False][1],) * 2)) for picture in sample]
            focused = bool(np.mean(shares) >= _CENTRED)
            small = not focused
        digest = load_network(folder, _SIDES[small][1], job)[1] if kind == "deep" else None
        extractor = cls(kind, scale, small, weights_digest=digest, weights=folder, focused=focused)
        if kind == "words":
            regions = Job(progress, cancel, "threads").map(extractor._regions, sample, "Learning visual words")
            extractor = replace(extractor, vocabulary=words.fit_vocabulary(np.vstack(list(regions))))
        return replace(extractor, blocks=tuple(map(len, extractor._parts(sample[0]))))

    @property
    def n_features(self) -> int:
        """The length of a vector."""
        return sum(self.blocks)

    @property
    def scene(self) -> slice | None:
        """For detailed pictures, the part of a vector that tells what the whole scene holds: the mean patch token."""
        is_scene = self.kind == "deep" and not self.small and not self.focused
        return slice(self.blocks[0] // 3, 2 * self.blocks[0] // 3) if is_scene else None

    @property
    def network_side(self) -> int:
        """The side, in pixels, at which the network sees each picture."""
        return _SIDES[self.small][1]

    @property
    def working_side(self) -> int:
        """The least side that a decoder should deliver."""
        return _QUICK_SIDE if self.is_quick else WORKING_SIDE

    def quick(self) -> "Extractor":
        """Return a rough extractor on the same scale that takes a small part of the time."""
        rough = Extractor("classic", self.scale, self.small, is_quick=True)
        blank = np.zeros((self.scale.n_channels, _QUICK_SIDE, _QUICK_SIDE), np.float32)
        return replace(rough, blocks=tuple(map(len, classic_blocks(blank))))

    @cached_property
    def fingerprint(self) -> str:
        """A digest that is equal for extractors whose vectors can be compared."""
        return xxhash.xxh3_64_hexdigest(self.to_bytes())

    def prepare(self, *, progress: Progress | None = None, cancel: threading.Event | None = None) -> None:
        """Download and load the network now, where `extract` would do so without a word."""
        if self.kind == "deep":
            self._network(Job(progress, cancel))

    def extract(self, picture: NDArray[Any]) -> NDArray[np.float32]:
        """Return the features of one (channels, height, width) picture, within the range of float16."""
        parts = self._parts(picture)
        if tuple(map(len, parts)) != self.blocks:
            raise InputError(f"The saved {_KIND} is damaged: its features are not of the length that it states.")
        return np.concatenate(parts)

    def to_bytes(self) -> bytes:
        """Return the extractor in its stored form, which leaves out the network's weights and their place."""
        header = {"kind": self.kind, "small": self.small, "blocks": self.blocks, "weights": self.weights_digest}
        arrays: dict[str, NDArray[Any]] = {"scale": np.frombuffer(self.scale.to_bytes(), np.uint8), **self.vocabulary}
        flags = {name: True for name, is_set in (("quick", self.is_quick), ("focused", self.focused)) if is_set}
        return pack(_KIND, header | flags, arrays, _VERSION if self.focused else 1)

    @classmethod
    def from_bytes(cls, data: bytes, *, weights: str | os.PathLike[str] | None = None) -> "Extractor":
        """Rebuild an extractor from `to_bytes`. The network is loaded when it is first needed."""
        header, arrays = unpack(_KIND, data, _VERSION)
        with reading(_KIND):
            scale = IntensityScale.from_bytes(arrays.pop("scale").tobytes())
            kind, blocks = header["kind"], tuple(map(int, header["blocks"]))
            if kind not in KINDS or min(blocks) < 1:
                raise ValueError(f"its kind is {kind!r} and its parts are {blocks}")
            if kind == "words" and arrays["words"].shape != (*blocks, *arrays["spread"].shape):
                raise ValueError("its vocabulary has the wrong shape")
            digest = str(header["weights"]) if kind == "deep" else None
            folder = os.fspath(weights) if weights else None
            is_quick, focused = bool(header.get("quick")), bool(header.get("focused"))
            return cls(kind, scale, bool(header["small"]), blocks, arrays, digest, folder, is_quick, focused)

    def _network(self, job: Job) -> Network:
        return load_network(self.weights, self.network_side, job, self.weights_digest)[0]

    def _regions(self, picture: NDArray[Any]) -> NDArray[np.float32]:
        return words.region_features(self.scale.to_unit(picture, (words.SIDE, words.SIDE)))

    def _parts(self, picture: NDArray[Any]) -> list[NDArray[np.float32]]:
        if self.kind == "words":
            return [words.count_words(self._regions(picture), self.vocabulary)]
        measured, shown = (_QUICK_SIDE, _QUICK_SIDE) if self.is_quick else _SIDES[self.small]
        unit = self.scale.to_unit(picture, (measured, measured))
        classic = classic_blocks(unit)
        if self.kind == "classic":
            return classic
        if shown != measured:
            unit = self.scale.to_unit(picture, (shown, shown))
        deep = deep_blocks(self._network(Job()), unit, focused=self.focused)
        return [*deep, np.concatenate(classic[:3]), *classic[3:]]


def _fine_detail(scale: IntensityScale, sample: list[NDArray[Any]]) -> float:
    """Return the share of variance that the more detailed pictures lose if the smaller network side is halved again."""
    side, shares = _SIDES[True][1], []
    for picture in sample:
        unit = scale.to_unit(picture, (side, side))
        within = unit.reshape(len(unit), side // 2, 2, side // 2, 2).var(axis=(2, 4)).mean(axis=(1, 2))
        shares.append(within.sum() / max(float(unit.var(axis=(1, 2)).sum()), 1e-12))
    return float(np.quantile(shares, 0.9))
