"""Where each image stands on a label, once marks, predictions and exclusive labels are weighed."""

import enum
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from napari_flock.annotation.folder.catalogue import UNKNOWN
from napari_flock.annotation.project.actions import CLEARED, ENTRY
from napari_flock.annotation.project.history import ActionHistory, joined
from napari_flock.annotation.project.identity import Identities


class Status(enum.IntEnum):
    """What has been said of an image, for one label."""

    UNDECIDED = 0
    PREDICTED_NO = 1
    PREDICTED_YES = 2
    NO = 3
    YES = 4
    CHANGED = 5
    """Marked, but the file has since been replaced by other content."""


class Decisions(NamedTuple):
    """Entries with their slots and statuses. A slot is a file's number, or past those, a missing image's."""

    slots: np.ndarray
    statuses: np.ndarray
    entries: np.ndarray

    def where(self, chosen: np.ndarray) -> "Decisions":
        """Return some of the decisions."""
        return Decisions(self.slots[chosen], self.statuses[chosen], self.entries[chosen])


class _Contest(NamedTuple):
    """The yeses of all the labels in one exclusive set, each of which is a no for the others."""

    predicted: Decisions
    marked: Decisions
    names: list[str]
    winners: np.ndarray
    """For each slot, the place in ``names`` of the label that is predicted yes with the highest score, or -1."""
    taken: np.ndarray
    """For each slot, whether it is marked yes."""
    classless: np.ndarray
    """For each slot, whether every label refuses it although it must have one. No prediction counts there."""

    def beaten(self, label: str, slots: np.ndarray) -> np.ndarray:
        """Tell for each slot whether another label is predicted for it."""
        winners = self.winners[slots]
        return (winners >= 0) & (winners != self.names.index(label))


class CurrentAnswers:
    """The answers that count now for one catalogue's files, from a history of actions."""

    def __init__(self, history: ActionHistory, identities: Identities) -> None:
        self._history, self._identities = history, identities
        self._n_files = len(identities.catalogue)
        self._known: dict[tuple[str, bool], tuple[list[np.ndarray], int, Decisions]] = {}
        self._contests: dict[object, _Contest] = {}
        self._contested_at = (0, 0)

    def statuses(self, label: str) -> np.ndarray:
        """Return each file's `Status`."""
        statuses = np.zeros(self._n_slots, np.int8)
        for layer in self._layers(label):
            statuses[layer.slots] = layer.statuses
        return statuses[: self._n_files]

    def decisions(self, label: str) -> Decisions:
        """Return what counts for each image that is not undecided, missing ones included, in the order of slots."""
        every = _together(list(self._layers(label)))
        last = np.full(self._n_slots, -1)
        last[every.slots] = np.arange(len(every.slots))
        return every.where(last[last >= 0])

    def yeses(self, label: str) -> Decisions:
        """Return those of `decisions` that say yes, in a time that does not grow with the label's rivals."""
        marks, predictions = self.own(label), self.own(label, predicted=True)
        counts = ~np.isin(predictions.slots, marks.slots)
        if contest := self._contest(label):
            slots = predictions.slots
            counts &= ~(contest.taken[slots] | contest.beaten(label, slots))
        both = _together([marks, predictions.where(counts)])
        both = both.where(both.entries["answer"] == 1)
        return both.where(np.argsort(both.slots))

    def own(self, label: str, *, predicted: bool = False) -> Decisions:
        """Return the latest of the label's own marks, or predictions, for each image."""
        log = self._history.labels.get(label)
        batches = [] if log is None else log.predictions if predicted else log.marks
        known = self._known.get((label, predicted))
        if known is None or known[0] is not batches or known[1] != len(batches):
            known = self._known[label, predicted] = (batches, len(batches), self._latest(joined(batches), predicted))
        return known[2]

    def rivals(self, label: str) -> list[str]:
        """Return the other labels of the label's exclusive set."""
        return self._history.rivals(label)

    def paths(self, slots: np.ndarray) -> list[str]:
        """Return the path in each slot."""
        present, missing, n_files = self._identities.catalogue.paths, self._identities.paths, self._n_files
        return [present[slot] if slot < n_files else missing[slot - n_files] for slot in slots.tolist()]

    @property
    def _n_slots(self) -> int:
        return self._n_files + len(self._identities.paths)

    def _latest(self, entries: np.ndarray, predicted: bool) -> Decisions:
        files = self._identities.file_of[entries["image"]]
        slots = np.where(files >= 0, files, self._n_files + entries["image"])
        now = np.append(self._identities.catalogue.digests, UNKNOWN)[files] if len(files) else files
        changed = (now != UNKNOWN) & (entries["digest"] != UNKNOWN) & (now != entries["digest"])
        statuses = (Status.PREDICTED_NO if predicted else Status.NO) + entries["answer"]
        counts = ~pd.Index(slots).duplicated(keep="last") & (entries["answer"] != CLEARED) & ~(changed & predicted)
        return Decisions(slots, np.where(changed, Status.CHANGED, statuses).astype(np.int8), entries).where(counts)

    def _layers(self, label: str) -> Iterator[Decisions]:
        """Yield decisions, each overruling those before it."""
        predictions = self.own(label, predicted=True)
        if contest := self._contest(label):
            yield contest.predicted
            yield predictions.where(~contest.classless[predictions.slots])
            beaten = predictions.where(contest.beaten(label, predictions.slots))
            yield _refused(beaten, Status.PREDICTED_NO, keep_scores=True)
            yield contest.marked
        else:
            yield predictions
        yield self.own(label)

    def _contest(self, label: str) -> _Contest | None:
        """Weigh the label's exclusive set, once for all of its labels. The label's own layers overrule its part."""
        labels = self._history.labels
        if label not in labels or (key := labels[label].exclusive_set) is None:
            return None
        if self._contested_at != (now := (self._history.revision, self._n_slots)):
            self._contests, self._contested_at = {}, now
        if key not in self._contests:
            self._contests[key] = self._weighed([name for name, log in labels.items() if log.exclusive_set is key])
        return self._contests[key]

    def _weighed(self, names: list[str]) -> _Contest:
        marked, predicted = [], []
        best, winners = np.full(self._n_slots, -np.inf, np.float32), np.full(self._n_slots, -1, np.int16)
        marked_noes, predicted_noes = np.zeros((2, self._n_slots), np.int16)
        for place, name in enumerate(names):
            marks, guesses = self.own(name), self.own(name, predicted=True)
            guesses = guesses.where(~np.isin(guesses.slots, marks.slots))
            marked_noes[marks.slots[marks.statuses == Status.NO]] += 1
            predicted_noes[guesses.slots[guesses.statuses == Status.PREDICTED_NO]] += 1
            marked.append(marks.where(marks.statuses == Status.YES))
            predicted.append(guesses := guesses.where(guesses.statuses == Status.PREDICTED_YES))
            scores = np.nan_to_num(guesses.entries["score"], nan=-1)
            ahead = scores > best[guesses.slots]  # Of equal scores, the older label wins.
            best[guesses.slots[ahead]], winners[guesses.slots[ahead]] = scores[ahead], place
        marks, taken = _together(marked), np.zeros(self._n_slots, bool)
        taken[marks.slots] = True
        classless = marked_noes + predicted_noes == len(names)
        return _Contest(
            _refused(_together(predicted), Status.PREDICTED_NO, keep_scores=False),
            _refused(marks, Status.NO, keep_scores=False),
            names,
            winners,
            taken,
            classless & _cover_the_folder(len(names), marked_noes[: self._n_files], classless[: self._n_files]),
        )


def _cover_the_folder(n_labels: int, marked_noes: np.ndarray, classless: np.ndarray) -> bool:
    """Tell whether every image is meant to have one of some exclusive labels.

    So it is, unless a person's noes show otherwise: one image has a no for them all, or it is a search for rare kinds,
    which leaves most images with none, both in the folder and among those that have a no.
    """
    is_search = all(2 * part.sum() > len(part) for part in (classless, classless[marked_noes > 0]))
    return n_labels > 1 and not is_search and not (marked_noes == n_labels).any()


def _together(parts: list[Decisions]) -> Decisions:
    slots, statuses, entries = zip(*parts, strict=True)
    return Decisions(np.concatenate(slots), np.concatenate(statuses), joined(list(entries)))


def _refused(decisions: Decisions, status: Status, *, keep_scores: bool) -> Decisions:
    entries = np.array(decisions.entries, ENTRY)
    entries["answer"] = 0
    if not keep_scores:
        entries["score"] = np.nan
    return Decisions(decisions.slots, np.full(len(entries), status, np.int8), entries)
