"""Telling whether an image, a model or settings are those that an earlier run used."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import asdict, fields
from functools import cached_property
from pathlib import Path
from typing import Any

from napari_flock.errors import InputError
from napari_flock.io.bands import band_names
from napari_flock.pixels.classification import PixelModel
from napari_flock.pixels.settings import Settings
from napari_flock.workflows.inputs.finding import Input
from napari_flock.workflows.outputs.class_tables import MODEL
from napari_flock.workflows.outputs.receipts import Receipt, Receipts, checksum, digest, stamp, stamp_of_format_1

# A checksum takes a second or so for each gigabyte, on one core. Larger images are known by size and time alone.
_MOST_BYTES_SUMMED = 2 << 30

_RELEASE_OF_FORMAT_1 = "0.1.0"
_SETTINGS_OF_FORMAT_1 = (
    *("n_clusters", "background", "smoothing", "shading", "min_size", "scaling"),
    *("max_clusters", "validity", "optimizer", "swarm_size", "random_state"),
)


class Fingerprint:
    """An input's files, and how they are read.

    Sizes and times are compared first. Where they differ the bytes decide, so an image that was copied, renamed or
    touched is still the same image.
    """

    def __init__(self, image: Input, files_of: Callable[[Path], list[Path]]) -> None:
        self.image = image
        parts = [(path, file) for path in image.paths for file in files_of(path)]
        self.files = [file for _, file in parts]
        self.origin = image.files[0].parent.resolve() / image.files[0].name
        masks = [(mask.exclude, mask.values, isinstance(mask.source, str) and mask.source) for mask in image.masks]
        # Names have a meaning only as those of channels, and inside a folder such as a Zarr.
        names = [file.relative_to(path).as_posix() for path, file in parts if path in file.parents]
        channels = band_names.channel_names(image.files) if image.named_channels and len(image.files) > 1 else None
        self.reading = digest([image.problem, image.axes, image.channels, image.series, masks, channels, names])
        self.stamp = digest([self.reading, self.files, stamp(self.files)])

    @cached_property
    def size(self) -> int:
        """The bytes of all its files."""
        try:
            return sum(file.stat().st_size for file in self.files)
        except OSError:
            return 0

    @cached_property
    def checksum(self) -> str | None:
        """A text that changes with the bytes of its files and with how they are read; None for a very large image."""
        summed = checksum(self.files) if self.size <= _MOST_BYTES_SUMMED else None
        return summed and digest([self.reading, summed])

    def facts(self, earlier: Receipt | None = None) -> dict[str, Any]:
        """Return what a receipt keeps about the image. An ``earlier`` one with the same stamp spares reading it."""
        known = earlier.facts.get("source_checksum") if earlier and earlier.facts.get("source") == self.stamp else None
        place: dict[str, Any] = {"image": self.image.name, "origin": str(self.origin), "series": self.image.series}
        place["reading"] = {
            "files": [str(file) for file in self.image.files],
            "axes": self.image.axes,
            "channels": self.image.channels and list(self.image.channels),
            "named_channels": self.image.named_channels,
        }
        return place | {"source": self.stamp, "source_checksum": known or self.checksum}

    def made(self, receipt: Receipt, folder: Path) -> bool:
        """Whether a label file was made from this image as it is now."""
        facts = receipt.facts
        if "origin" in facts:
            return facts["source"] == self.stamp or facts["source_checksum"] == (self.checksum or "")
        if facts["source"] not in self.of_format_1(facts["image"]):
            return False
        # Format 1 did not know an image's headers, chunks and sources. They are unchanged if the labels came later.
        try:
            unknown = set(self.files) - set(self.image.paths)
            return all(file.stat().st_mtime_ns <= (folder / receipt.name).stat().st_mtime_ns for file in unknown)
        except OSError:
            return False

    def names_of_format_1(self) -> set[str]:
        """Return the names that the image may have had in a run with fewer images, which needed less of its path."""
        words = self.image.name.split("_")
        return {"_".join(words[start:end]) for start, end in itertools.combinations(range(len(words) + 1), 2)}

    def of_format_1(self, name: str) -> Iterator[str]:
        """Yield the texts by which format 1 may know this image under ``name``. It took a file's first series."""
        image = self.image
        masks = {mask.exclude: mask for mask in image.masks}
        if len(masks) < len(image.masks):
            return
        how = {key: getattr(image, key) for key in ("problem", "named_channels", "axes", "channels")} | {"name": name}
        stamps = [(path.name, stamp_of_format_1(path)) for path in image.paths]
        for series, number in itertools.product({image.series, None if image.series == 1 else image.series}, (0, 1)):
            for key, exclude in (("mask_values", False), ("exclude_values", True)):
                values = masks[exclude].values if exclude in masks else None
                # The command line gave them as floats, and Python as it was given them.
                how[key] = values and [int(value) if number and value.is_integer() else value for value in values]
            yield digest([how | {"series": series}, False not in masks, stamps])


def image_of(receipt: Receipt) -> Input:
    """Return the image that a label file was made from, without its masks."""
    facts = receipt.facts
    if "origin" not in facts:
        return Input(facts["image"], (), problem="Its folder does not say where the image is. Run the batch again.")
    reading = facts.get("reading", {"files": [facts["origin"]]})
    return Input(facts["image"], series=facts["series"], **reading | {"files": tuple(map(Path, reading["files"]))})


def settings_keys(settings: Settings) -> list[str]:
    """Return the key of settings, which a new setting at its default does not change; then their key in format 1."""
    values = asdict(settings)
    chosen = {each.name: values[each.name] for each in fields(Settings) if values[each.name] != each.default}
    return [
        digest(chosen),
        digest([_RELEASE_OF_FORMAT_1, {name: values[name] for name in _SETTINGS_OF_FORMAT_1} | chosen]),
    ]


def rule_key(rule: PixelModel | Settings, receipts: Receipts, earlier: dict[str, Receipt]) -> str:
    """Return the key of a model or of settings. What the folder knows already keeps its key, however it is saved."""
    if isinstance(rule, Settings):
        keys = settings_keys(rule)
    else:
        if MODEL in earlier and receipts.describes(earlier[MODEL]) and holds(receipts.folder / MODEL, rule):
            return earlier[MODEL].facts["rule"]
        stored = (rule.stored_text or "").replace("\r\n", "\n")  # As Windows saved it.
        keys = [digest(rule.to_json()), digest([_RELEASE_OF_FORMAT_1, stored])]
    known = {receipt.facts.get("rule") for receipt in earlier.values()}
    return next((key for key in keys if key in known), keys[0])


def holds(path: Path, model: PixelModel) -> bool:
    """Whether a file holds this model, in whichever format."""
    with suppress(InputError):
        return PixelModel.load(path).to_json() == model.to_json()
    return False
