"""Each label's marks and predictions, by path."""

import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from napari_flock.annotation.project.actions import CLEARED, Action
from napari_flock.annotation.project.history import PageHits, Start, joined
from napari_flock.annotation.project.project import PathLike, Project
from napari_flock.annotation.project.statuses import CurrentAnswers, Status
from napari_flock.errors import InputError
from napari_flock.execution import Job

# Above any set that a person keeps, and low enough to refuse a column of ids that is imported as labels.
MAX_LABELS = 2000
# Room for a phrase, while a paragraph from a wrong column is refused.
MAX_NAME_LENGTH = 200


class Tally(NamedTuple):
    """How many of the folder's images have each `Status` on a label. Unreadable, undecided files are left out."""

    undecided: int
    predicted_no: int
    predicted_yes: int
    no: int
    yes: int
    changed: int


def label_name(text: object) -> str:
    """Return a label's name as it is stored: composed, with single spaces and none at the ends."""
    name = " ".join(unicodedata.normalize("NFC", text).split()) if isinstance(text, str) else ""
    if not name or len(name) > MAX_NAME_LENGTH or any(unicodedata.category(c) in ("Cc", "Cs") for c in name):
        raise InputError(f"A label's name is 1 to {MAX_NAME_LENGTH} characters of text, not {ascii(text)[:60]}.")
    return name


class Labelling:
    """A project's labels, with their marks and predictions. Each change is one action, on disk when it returns."""

    def __init__(self, project: Project) -> None:
        self.project = project

    @property
    def labels(self) -> list[str]:
        """The labels' names, oldest first."""
        with self.project.reading():
            return list(self.project.history.labels)

    def rivals(self, label: str) -> list[str]:
        """Return the labels that an image cannot have together with ``label``."""
        with self.project.reading():
            return self.project.history.rivals(label_name(label))

    def mark(
        self, label: str, *, yes: Iterable[PathLike] = (), no: Iterable[PathLike] = (), clear: Iterable[PathLike] = ()
    ) -> None:
        """Record a person's answers, or take marks away with ``clear``. Makes the label if it is new."""
        label, groups = label_name(label), [np.unique(self.project.numbers(paths)) for paths in (yes, no, clear)]
        files, counts = np.concatenate(groups), [len(group) for group in groups]
        values, repeats = np.unique(files, return_counts=True)
        if len(values) < len(files):
            raise InputError(
                f"“{self.project.catalogue.paths[values[repeats.argmax()]]}” is given two different answers."
            )
        with self.project.acting(f"Mark {len(files):,} for “{label}”") as (action, current):
            self.add_marks(action, current, label, files, np.repeat([1, 0, CLEARED], counts))

    def submit(
        self, label: str, answers: Mapping[str, bool | None], *, seen: Mapping[str, Status], mode: str = "likeliest"
    ) -> list[str]:
        """Record a page's answers (None takes a mark away), without overwriting what another window did meanwhile.

        ``seen`` is each image's status when the page was shown. Returns the paths that have been marked otherwise
        since, and were left alone.
        """
        label, paths = label_name(label), list(answers)
        files = self.project.numbers(paths)
        values = np.array([CLEARED if answer is None else answer for answer in answers.values()], np.int8)
        before = np.array([seen.get(path, Status.UNDECIDED) for path in paths], np.int8)
        wanted = np.where(values == CLEARED, 0, Status.NO + values)
        with self.project.acting("") as (action, current):
            now = current.statuses(label)[files]
            before, now = (np.where(statuses >= Status.NO, statuses, 0) for statuses in (before, now))
            written = (now == before) & (now != wanted)
            if written.any():
                action.title = f"Mark {written.sum():,} for “{label}”"
                self.add_marks(action, current, label, files[written], values[written])
                answered, hits = (int(np.count_nonzero(values[written] >= least)) for least in (0, 1))
                action.edits.append(("page", label, answered, hits, mode))
        return [paths[at] for at in np.flatnonzero((now != before) & (now != wanted) & (before != wanted))]

    def marks(self, label: str) -> dict[str, bool]:
        """Return a person's answers by path, those about missing and replaced files included."""
        return self._answers(label, predicted=False)

    def predictions(self, label: str) -> dict[str, bool]:
        """Return the model's answers by path, for the images that have no mark."""
        return self._answers(label, predicted=True)

    def store_predictions(
        self,
        label: str,
        files: np.ndarray,
        answers: np.ndarray,
        scores: np.ndarray,
        title: str,
        marks: Mapping[str, bool] | None = None,
        *,
        model: bytes | None = None,
    ) -> int:
        """Predict ``answers`` for the unmarked among ``files``, and add ``marks``, as one action. Count the yeses.

        From then on, the label goes on from the saved ``model``.
        """
        label, marks = label_name(label), marks or {}
        marked, given = self.project.numbers(marks), np.array(list(marks.values()), np.int8)
        self.project.catalogue.read_digests(files, Job())
        with self.project.acting(f"{title} for “{label}”") as (action, current):
            free = current.statuses(label) < Status.NO
            self.add_marks(action, current, label, marked[free[marked]], given[free[marked]])
            if (free := free[files]).any():
                action.predictions[label] = self.project.entries(files[free], answers[free], scores[free])
            if model is not None:
                action.start_from(model, {label: []})
        # A rival label's higher score overrules some of them.
        return int(np.count_nonzero(self.statuses(label)[files] == Status.PREDICTED_YES))

    def clear_predictions(self, label: str) -> None:
        """Take away all of a label's predictions."""
        label = label_name(label)
        with self.project.acting(f"Clear the predictions of “{label}”") as (action, current):
            self.drop_predictions(action, current, label)

    def statuses(self, label: str) -> np.ndarray:
        """Return the `Status` of each of `paths`."""
        with self.project.reading() as current:
            return current.statuses(label_name(label))

    def predicted_scores(self, label: str) -> np.ndarray:
        """Return the score with which each of `paths` stands predicted, or NaN."""
        with self.project.reading() as current:
            scores, decisions = np.full(len(self.project.catalogue), np.nan), current.decisions(label_name(label))
            slots, _, entries = decisions.where((decisions.slots < len(scores)) & (decisions.statuses < Status.NO))
        scores[slots] = entries["score"]
        return scores

    def tally(self, label: str) -> Tally:
        """Count the images of each status."""
        statuses = self.statuses(label)
        counts = [int(np.count_nonzero(statuses == status.value)) for status in Status]
        counts[Status.UNDECIDED] -= int(np.count_nonzero(statuses[list(self.project.catalogue.unreadable)] == 0))
        return Tally(*counts)

    def start(self, label: str) -> Start | None:
        """Return the saved model that a label goes on from, if one was applied."""
        with self.project.reading():
            log = self.project.history.labels.get(label_name(label))
            return log.start if log else None

    def is_applied(self, label: str) -> bool:
        """Tell whether a label goes on from a model that was trained in another folder."""
        return self.start(label) is not None

    def has_examples(self, label: str) -> bool:
        """Tell whether a label has anything to learn from: a yes here, or an applied model."""
        return self.is_applied(label) or bool((self.statuses(label) == Status.YES).any())

    def hits(self, label: str) -> list[PageHits]:
        """Return how each submitted page went, oldest first."""
        with self.project.reading():
            log = self.project.history.labels.get(label_name(label))
            return list(log.pages) if log else []

    def flagged(self) -> dict[str, str]:
        """Return the marked images whose files are "missing", or "changed" to other content since they were marked."""
        flags: dict[str, str] = {}
        with self.project.reading() as current:
            for marks in map(current.own, self.project.history.labels):
                flags |= dict.fromkeys(
                    current.paths(marks.slots[marks.slots >= len(self.project.catalogue)]), "missing"
                )
                flags |= dict.fromkeys(current.paths(marks.slots[marks.statuses == Status.CHANGED]), "changed")
        return flags

    def browse(
        self,
        label: str | None = None,
        *,
        status: Status | Sequence[Status] | None = None,
        subfolder: str = "",
        text: str = "",
    ) -> np.ndarray:
        """Return the places in `paths` of the images with a status on a label, in a subfolder, and with ``text``.

        The text may stand anywhere in the path, in any letter case.
        """
        catalogue, text = self.project.catalogue, text.strip().replace("\\", "/")
        chosen = np.ones(len(catalogue), bool)
        if subfolder:
            chosen &= np.asarray(pc.starts_with(catalogue.path_array, f"{subfolder.rstrip('/')}/"))
        if text:
            paths = pc.utf8_normalize(catalogue.path_array, "NFD") if not text.isascii() else catalogue.path_array
            chosen &= np.asarray(pc.match_substring(paths, unicodedata.normalize("NFD", text), ignore_case=True))
        if label is not None and status is not None:
            chosen = chosen & np.isin(self.statuses(label), status)
        return np.flatnonzero(chosen)

    def check_known(self, labels: Iterable[str]) -> None:
        """Refuse a name that is not one of the project's labels."""
        for label in labels:
            if label not in self.project.history.labels:
                known = ", ".join(f"“{name}”" for name in list(self.project.history.labels)[:10]) or "none"
                raise InputError(f"There is no label “{label}”. The project's labels are: {known}.")

    def ensure_label(self, action: Action, label: str) -> None:
        """Have the action under way make a label, if there is none of that name."""
        if label not in self.project.history.labels and ("add", label) not in action.edits:
            if len(self.project.history.labels) + len(action.edits) >= MAX_LABELS:
                raise InputError(f"A project has at most {MAX_LABELS:,} labels.")
            action.edits.append(("add", label))

    def add_marks(
        self, action: Action, current: CurrentAnswers, label: str, files: np.ndarray, answers: np.ndarray
    ) -> None:
        """Put marks into the action under way. A yes takes the place of a yes for a rival label."""
        self.ensure_label(action, label)
        if len(files):
            action.marks[label] = self.project.entries(files, answers)
        for rival in self.project.history.rivals(label):
            theirs = current.own(rival)
            if len(displaced := np.intersect1d(theirs.slots[theirs.entries["answer"] == 1], files[answers == 1])):
                action.marks[rival] = self.project.entries(displaced, CLEARED)

    def _answers(self, label: str, *, predicted: bool) -> dict[str, bool]:
        with self.project.reading() as current:
            decisions = current.decisions(label_name(label))
            # Missing images go first, so that a file that has taken the path of one has the last word.
            chosen = np.flatnonzero((decisions.statuses < Status.NO) == predicted)
            decisions = decisions.where(
                chosen[np.argsort(decisions.slots[chosen] < len(self.project.catalogue), kind="stable")]
            )
            return dict(zip(current.paths(decisions.slots), (decisions.entries["answer"] == 1).tolist(), strict=True))

    def drop_predictions(
        self, action: Action, current: CurrentAnswers, label: str, instead: np.ndarray | None = None
    ) -> None:
        """Have the action under way take away a label's predictions, and store the entries ``instead``."""
        entries = current.own(label, predicted=True).entries.copy()
        entries["answer"] = CLEARED
        if instead is not None:
            entries = joined([entries[~np.isin(entries["image"], instead["image"])], instead])
        if len(entries):
            action.predictions[label] = entries
