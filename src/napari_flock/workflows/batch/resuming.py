"""Comparing a run with what its folder holds: what is finished, what is to do, and what is in the way."""

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from napari_flock.errors import InputError
from napari_flock.execution import Job
from napari_flock.io import filenames
from napari_flock.pixels.classification import PixelModel
from napari_flock.pixels.settings import Settings
from napari_flock.workflows.batch.fingerprints import Fingerprint, settings_keys
from napari_flock.workflows.batch.recounting import up_to_date
from napari_flock.workflows.inputs.naming import label_file_name
from napari_flock.workflows.outputs.class_tables import MODEL
from napari_flock.workflows.outputs.receipts import Receipt, Receipts


@dataclass
class PlannedImage:
    """One image of a run.

    Attributes
    ----------
    source : Fingerprint
        The image, under the name that it has in this folder.
    suffix : str
        The format of its labels.
    earlier : list of Receipt
        The label files that earlier runs made of it, under any name.
    finished : Receipt, optional
        The one of them that needs no more work.
    """

    source: Fingerprint
    suffix: str
    earlier: list[Receipt] = field(default_factory=list)
    finished: Receipt | None = None

    @property
    def name(self) -> str:
        """What the image is called in the table."""
        return self.source.image.name

    @property
    def output(self) -> str:
        """The name of its label file."""
        return label_file_name(self.name, self.suffix)


class Plan:
    """The images of a run, each with what the folder has of it. Making one changes nothing."""

    def __init__(self, entries: Sequence[PlannedImage], receipts: Receipts) -> None:
        self.entries, self.receipts, self.earlier = entries, receipts, receipts.read()
        self._labels = {
            name: each for name, each in self.earlier.items() if each.is_labels and not receipts.is_unfinished(each)
        }
        self._match()
        self._keep_longer_names()

    def _match(self) -> None:
        """Know an image by where it lies; failing that by its name, and if it was renamed by its bytes."""
        by_key: dict[object, list[Receipt]] = defaultdict(list)
        for receipt in self._labels.values():
            facts = receipt.facts
            by_key[(Path(facts["origin"]), facts["series"]) if "origin" in facts else facts["image"]].append(receipt)
        claimed: set[str] = set()

        def claim(entry: PlannedImage, found: Sequence[Receipt]) -> None:
            entry.earlier += [each for each in found if each.name not in claimed]
            claimed.update(each.name for each in entry.earlier)

        for by_name in (True, False):  # One file may be listed twice, under two names.
            for entry in self.entries:
                same_place = by_key.get((entry.source.origin, entry.source.image.series), [])
                claim(entry, [each for each in same_place if not by_name or each.facts["image"] == entry.name])
        for entry in self.entries:
            of_format_1 = [each for name in sorted(entry.source.names_of_format_1()) for each in by_key.get(name, ())]
            namesake = [self._labels[entry.output]] if entry.output in self._labels and not entry.earlier else []
            claim(entry, [each for each in of_format_1 or namesake if self._is_current(entry, each)])
        lost: dict[str | None, list[Receipt]] = defaultdict(list)
        for receipt in self._labels.values():
            if receipt.name not in claimed and _origin_is_gone(receipt) and receipt.facts["source_checksum"]:
                lost[receipt.facts["source_checksum"]].append(receipt)
        for entry in self.entries:
            if lost and not entry.earlier and (twins := lost.get(entry.source.checksum)):
                claim(entry, [twins.pop(0)])

    def _keep_longer_names(self) -> None:
        """Keep the name of an image that had to be called day1_A, also in a run that has only day1."""
        taken = {filenames.folded(entry.name) for entry in self.entries}
        for entry in self.entries:
            for receipt in entry.earlier:
                name, unmoved = receipt.facts["image"], receipt.facts.get("origin") == str(entry.source.origin)
                if unmoved and entry.name in name and filenames.folded(name) not in taken:
                    entry.source.image = replace(entry.source.image, name=name)
                    taken.add(filenames.folded(name))

    def earlier_model(self, settings: Settings, overwrite: bool) -> PixelModel | None:
        """Return the model that an earlier run fitted here, if it is this run's too.

        It stays when images are added, mended or removed, unless everything may be overwritten.
        """
        receipt = self.earlier.get(MODEL)
        if not receipt or receipt.facts.get("settings") not in settings_keys(settings):
            return None
        used: dict[str, str] = receipt.facts.get("sources", {})
        stamps = set(used.values())
        own = [
            [each for each in entry.earlier if each.facts["rule"] == receipt.facts["rule"]] for entry in self.entries
        ]
        took_part = (
            entry.source.stamp in stamps
            or (entry.name in used and used[entry.name] in entry.source.of_format_1(entry.name))
            or any(self._is_current(entry, each) and (each.facts["image"] in used or not overwrite) for each in labels)
            for entry, labels in zip(self.entries, own, strict=True)
        )
        same = len(used) == len(self.entries) and all(took_part) if overwrite else any(took_part)
        return PixelModel.load(self.receipts.folder / MODEL) if same and self.receipts.describes(receipt) else None

    def _is_current(self, entry: PlannedImage, receipt: Receipt) -> bool:
        return entry.source.made(receipt, self.receipts.folder)

    def find_finished(self, key: str | None, job: Job) -> None:
        """Note which images have their labels from the rule ``key``, which is None before a fit."""
        for done, entry in enumerate(self.entries):
            job.report(done / len(self.entries), "Checking earlier results")
            entry.finished = None
            is_free = not os.path.lexists(self.receipts.folder / entry.output)
            for receipt in sorted(entry.earlier, key=lambda each: each.name != entry.output):
                fits = receipt.name == entry.output or (is_free and filenames.suffix(receipt.name) == entry.suffix)
                if fits and receipt.facts["rule"] == key and self._is_current(entry, receipt):
                    entry.finished = receipt
                    break

    def is_edited(self, name: str) -> bool:
        """Whether ``name`` is a label file that holds a person's work."""
        receipt = self._labels.get(name)
        return receipt is not None and (receipt.facts.get("edited", False) or not self.receipts.describes(receipt))

    def reason_to_keep(self, entry: PlannedImage) -> str | None:
        """Say why the file that has the name of an image's labels is to be set aside, if it is not simply replaced."""
        if self.is_edited(entry.output):
            return "it was edited, and its image or classes have changed"
        receipt = self._labels.get(entry.output)
        if receipt is not None and "origin" in receipt.facts and receipt not in entry.earlier:
            return f"it is of {receipt.facts['origin']}, and another image takes its name"
        return None

    def refuse_conflicts(self, summaries: Sequence[str], key: str | None) -> None:
        """Refuse before any work if a file would be replaced that is not this run's own."""

        def is_free(name: str, is_summary: bool = False) -> bool:
            if (receipt := self.earlier.get(name)) is None:
                return not os.path.lexists(self.receipts.folder / name)
            if receipt.facts.get("rule") != key:
                return False
            return self.receipts.is_unfinished(receipt) or (is_summary and self.receipts.describes(receipt))

        taken = []
        for entry in self.entries:
            if entry.finished is None:
                corrected = [each.name for each in entry.earlier if self.is_edited(each.name)]
                taken += corrected or ([] if is_free(entry.output) else [entry.output])
        taken += [name for name in summaries if not is_free(name, is_summary=True)]
        if taken:
            more = f" and {len(taken) - 3} more" if len(taken) > 3 else ""
            raise InputError(
                f"{self.receipts.folder} already has {', '.join(taken[:3])}{more}, edited or made from other images, "
                "settings or classes. Choose another folder, or ask to overwrite them (--overwrite)."
            )

    def recount(self, overwrite: bool, job: Job) -> None:
        """Count the finished label files that have changed. One that holds no labels any more is not finished."""
        for entry in self.entries:
            if entry.finished is not None:
                try:
                    entry.finished = up_to_date(self.receipts, entry.finished, entry.source.image, job)
                except InputError as error:
                    if not overwrite:
                        raise InputError(
                            f"{self.receipts.folder} already has {entry.finished.name}, which was edited and cannot be "
                            f"counted: {error} Mend or remove it, or ask to overwrite it (--overwrite)."
                        ) from error
                    entry.finished = None

    def adopt_finished(self) -> None:
        """Bring finished label files in line with where their images lie, and what they are called now."""
        for entry in self.entries:
            if (receipt := entry.finished) is not None:
                updated = replace(receipt, facts=receipt.facts | entry.source.facts(receipt))
                if receipt.name != entry.output:
                    self.receipts.rename(updated, entry.output)
                elif updated != receipt:
                    self.receipts.save(updated)

    def outdated(self, labels: Sequence[Receipt], key: str, labelled: set[str]) -> dict[str, str]:
        """Return why each of these label files has no place in the table. ``labelled`` are this run's own."""
        superseded = {each.name: entry for entry in self.entries for each in entry.earlier}
        searched = {entry.source.image.found_in for entry in self.entries}
        reasons = {}
        for receipt in labels:
            if receipt.name in labelled:
                continue
            if receipt.facts["rule"] != key or self.receipts.is_unfinished(receipt):
                reasons[receipt.name] = "it has other classes"
            elif entry := superseded.get(receipt.name):
                is_done = entry.output in labelled
                reasons[receipt.name] = f"{entry.output} takes its place" if is_done else "its image has changed"
            elif _origin_is_gone(receipt) and searched & set(Path(receipt.facts["origin"]).parents):
                reasons[receipt.name] = "its image is no longer there"
        return reasons


def _origin_is_gone(receipt: Receipt) -> bool:
    return "origin" in receipt.facts and not os.path.lexists(receipt.facts["origin"])
