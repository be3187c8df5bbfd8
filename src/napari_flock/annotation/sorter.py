"""Sorting a folder into classes: pages, predictions, the mistakes to expect, and the model as a file."""

import itertools
import threading
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from napari_flock.annotation.bases import NOT_INDEXED, Bases, Basis
from napari_flock.annotation.index.saved_label import SavedLabel
from napari_flock.annotation.project.classing import NO_CLASS, Classing, check_count, class_names
from napari_flock.annotation.project.history import Start
from napari_flock.annotation.project.project import PathLike
from napari_flock.annotation.project.statuses import Status
from napari_flock.annotation.results import SortingEstimate
from napari_flock.errors import InputError
from napari_flock.execution import Job, Progress
from napari_flock.ranking.examples import UNKNOWN, MarkedRows
from napari_flock.ranking.linear import best

if TYPE_CHECKING:  # It brings scikit-learn, which exporting and importing should not wait for.
    from napari_flock.ranking.class_ranker import ClassRanker

# Of a label that was applied by itself, its surest predictions are its examples. More would take in its mistakes.
_STAND_INS = 10


class _Sorting(NamedTuple):
    """A model of some classes as their marks stand, with a row of statuses for each class."""

    classes: list[str]
    ranker: "ClassRanker"
    basis: Basis
    statuses: np.ndarray
    starts: list[Start | None]

    def remaining(self) -> np.ndarray:
        """Return the rows that have no answer, refusing those that the model cannot judge."""
        files = self.basis.snapshot.files
        is_changed = (self.statuses == Status.CHANGED.value).any(axis=0)  # A person has to look at those again.
        rows = np.flatnonzero(self.ranker.open & ~self.basis.snapshot.excluded(is_changed))
        self.basis.check_depths(", ".join(self.classes), files[rows], self.statuses)
        return rows


class Sorter:
    """Trains one model on the marks of classes that exclude each other, and asks it about the other images.

    Where ``classes`` is optional, the default is `Annotator.classes`.
    """

    def __init__(self, classing: Classing, bases: Bases) -> None:
        self.project, self.labelling, self.classing, self.bases = classing.project, classing.labelling, classing, bases
        self._last: _Sorting | None = None
        self._rehearsed: _Sorting | None = None

    def propose(
        self,
        classes: Iterable[str] | None = None,
        n: int = 50,
        *,
        exclude: Any = (),
        images: Iterable[PathLike] | None = None,
        at_random: bool = False,
        wait: bool = True,
    ) -> dict[str, str | None]:
        """Return up to ``n`` images that would teach the most, each with its proposed class, or None.

        Parameters
        ----------
        classes : iterable of str, optional
            Those that are new are made, and all become exclusive.
        n : int, default 50
        exclude : iterable of str
            Images to pass over.
        images : iterable of str, optional
            Propose for just these, if they have no class yet.
        at_random : bool, default False
            Draw the whole page at random. It teaches less, and narrows the interval of `estimate_mistakes`.
        wait : bool, default True
            Finish indexing first. With False, choose among what has been indexed so far.
        """
        if n < 0:
            raise InputError(f"A page has 0 or more images, not {n}.")
        names = self._named(None) if classes is None else self.classing.add_classes(classes)
        found, catalogue = self._round(names, wait=wait), self.project.catalogue
        passed = ~((_marks(found.statuses if found else self._statuses(names)) == UNKNOWN).any(axis=0))
        passed |= ~catalogue.readable()
        passed[self.project.numbers(exclude)] = True
        # Before any image has a class, what stands predicted is all that is known: the folder's groups.
        predicted = None if found and found.ranker.model else self.classing.class_of_each(names).places
        if images is not None:
            files = (files := self.project.numbers(images))[~passed[files]]
        else:
            files = np.empty(0, int) if predicted is None else np.flatnonzero((predicted != NO_CLASS) & ~passed)[:n]
            if found and not len(files):
                snapshot = found.basis.snapshot
                files = snapshot.files[found.ranker.page(n, snapshot.excluded(passed), at_random=at_random)]
                passed[files] = True
            if len(files) < n and not passed.all() and (predicted is None or (predicted[files] == NO_CLASS).all()):
                order = catalogue.shuffled  # The rest has no features, or none yet.
                files = np.append(files, order[~passed[order]][: n - len(files)])
        places = np.full(len(files), NO_CLASS) if predicted is None else predicted[files]
        if found and predicted is None:
            rows = found.basis.snapshot.rows[files]
            places[rows >= 0] = found.ranker.verdicts(rows[rows >= 0]).first
        return {catalogue.paths[f]: None if p < 0 else names[p] for f, p in zip(files, places, strict=True)}

    def rehearse(self, classes: list[str], answers: Mapping[str, str], n: int, *, exclude: Any = ()) -> list[int]:
        """Return the files of the page that would follow ``answers``. If just those come, their model is ready."""
        if (now := self._round(self._named(classes), wait=False)) is None:
            return []
        statuses, files, snapshot = now.statuses.copy(), self.project.numbers(answers), now.basis.snapshot
        statuses[:, files] = Status.NO
        statuses[[classes.index(name) for name in answers.values()], files] = Status.YES
        found = self._rehearsed = self._fitted(classes, now.basis, statuses, now.starts)
        passed = ~self.project.catalogue.readable()
        passed[self.project.numbers(exclude)] = True
        return list(snapshot.files[found.ranker.page(n, snapshot.excluded(passed))].tolist())

    def start_from_groups(
        self, n: int = 50, *, progress: Progress | None = None, cancel: threading.Event | None = None
    ) -> list[str]:
        """Make a class of each of the folder's own groups, as DCPSO finds them, and return their names.

        About ``n`` typical images are predicted to belong to them, and `propose` shows those first.
        """
        from napari_flock.ranking.folder_groups import typical_of_groups

        if (basis := self.bases.own(np.empty(0, int), wait=True, job=Job(progress, cancel))) is None:
            raise InputError(NOT_INDEXED)
        snapshot, taken = basis.snapshot, set(self.labelling.labels)
        groups = typical_of_groups(snapshot.space, np.flatnonzero(snapshot.files >= 0), n)
        free = (name for number in itertools.count(1) if (name := f"group {number}") not in taken)
        names, places = list(itertools.islice(free, len(groups))), np.repeat(range(len(groups)), list(map(len, groups)))
        files = snapshot.files[np.concatenate(groups)]
        self.classing.store_classes(names, files, places, np.full(len(files), np.nan), "Start from the folder's groups")
        return names

    def predicted_classes(
        self,
        classes: Iterable[str] | None = None,
        *,
        progress: Progress | None = None,
        cancel: threading.Event | None = None,
    ) -> dict[str, str]:
        """Return the likeliest class of every image that has no answer. Nothing is stored."""
        found = self._trained(classes, job := Job(progress, cancel))
        files, places, _ = self._verdicts(found, job)
        paths = self.project.catalogue.paths
        return {paths[file]: found.classes[p] for file, p in sorted(zip(files.tolist(), places.tolist(), strict=True))}

    def predict_classes(
        self,
        classes: Iterable[str] | None = None,
        *,
        progress: Progress | None = None,
        cancel: threading.Event | None = None,
    ) -> dict[str, int]:
        """Store `predicted_classes` as one action, in place of earlier predictions. Returns each class's number."""
        found = self._trained(classes, job := Job(progress, cancel))
        return self.classing.store_classes(found.classes, *self._verdicts(found, job), "Label the rest with classes")

    def estimate_mistakes(
        self,
        classes: Iterable[str] | None = None,
        *,
        progress: Progress | None = None,
        cancel: threading.Event | None = None,
    ) -> SortingEstimate | None:
        """Estimate how many of `predicted_classes` are wrong. None until a page or two of this folder are sorted."""
        found = self._trained(classes, job := Job(progress, cancel, "threads"))
        if (mistakes := found.ranker.mistakes(rows := found.remaining(), job)) is None:
            return None
        names, pairs = found.classes, mistakes.pairs
        confusions = [(names[a], names[b], float(pairs[a, b])) for a, b in np.argwhere(pairs > 0)]
        confusions.sort(key=lambda pair: -pair[2])
        untaught = list(itertools.compress(names, ~found.ranker.taught))
        return SortingEstimate(len(rows), mistakes.wrong, confusions, mistakes.n_drawn, untaught)

    def model(self, classes: Iterable[str] | None, job: Job) -> SavedLabel:
        """Return the classes' model as it is now."""
        from napari_flock.ranking.trained import TrainedClasses

        names, ranker, basis, statuses, _ = self._trained(classes, job)
        assert ranker.model is not None
        trained = TrainedClasses(ranker.space.embedding, ranker.model, ranker.examples)
        title = f"{len(names)} classes"
        return SavedLabel(title, trained, *basis.description(title, statuses), tuple(names))

    def apply_classes(
        self,
        path: PathLike,
        *,
        progress: Progress | None = None,
        cancel: threading.Event | None = None,
        scheduler: Any = None,
    ) -> dict[str, int]:
        """Predict saved classes for every image that has no answer. Returns each class's number.

        As with `apply_label`, the project keeps the model, and marks made here add to what it knew.
        """
        saved, job = SavedLabel.load(path, weights=self.bases.index.weights), Job(progress, cancel, scheduler)
        if not (names := list(saved.classes)):
            raise InputError(f"{path} holds one label, “{saved.name}”, and no set of classes. Apply it as a label.")
        if (basis := self.bases.of(saved, wait=True, job=job.part(0, 0.9))) is None:
            raise InputError(f"{self.project.folder} has no image that can be compared with those of {path}.")
        found = self._fitted(names, basis, self._statuses(names), [Start("", (at,)) for at in range(len(names))])
        verdicts = self._verdicts(found, job.part(0.9, 1))
        return self.classing.store_classes(names, *verdicts, f"Apply {Path(path).name}", model=saved.to_bytes())

    def _named(self, classes: Iterable[str] | None) -> list[str]:
        if classes is None and not (classes := self.classing.classes):
            raise InputError("The project has no classes yet. Name them, or make labels exclusive.")
        return check_count(class_names(classes))

    def _statuses(self, names: list[str]) -> np.ndarray:
        with self.project.reading() as current:
            return np.array([current.statuses(name) for name in names])

    def _trained(self, classes: Iterable[str] | None, job: Job) -> _Sorting:
        names = self._named(classes)
        with self.project.reading():
            self.labelling.check_known(names)
        if not any(map(self.labelling.has_examples, names)):
            raise InputError("No image has a class yet. Sort a page first.")
        if (found := self._round(names, wait=True, job=job)) is None or found.ranker.model is None:
            raise InputError("None of the images that have a class has features, so there is nothing to learn from.")
        return found

    def _round(self, names: list[str], *, wait: bool, job: Job | None = None) -> _Sorting | None:
        job, starts = job or Job(), [self.labelling.start(name) for name in names]
        if len(keys := {start.key for start in starts if start}) == 1:
            basis = self.bases.applied(keys.pop(), wait=wait, job=job)
        else:
            basis = self.bases.own(np.flatnonzero((_marks(self._statuses(names)) >= 0).any(axis=0)), wait=wait, job=job)
        if basis is None:
            return None
        statuses = self._statuses(names)
        for known in filter(None, (self._last, self._rehearsed)):
            is_same = (known.classes, known.starts, known.basis.snapshot) == (names, starts, basis.snapshot)
            if is_same and np.array_equal(_marks(known.statuses), _marks(statuses)):
                break
        else:
            known = self._fitted(names, basis, statuses, starts)
        self._last = known
        return known._replace(statuses=statuses)

    def _fitted(self, names: list[str], basis: Basis, statuses: np.ndarray, starts: list[Start | None]) -> _Sorting:
        from napari_flock.ranking.class_ranker import ClassRanker
        from napari_flock.ranking.trained import TrainedClasses

        snapshot = basis.snapshot
        if len(twice := np.flatnonzero((statuses == Status.YES.value).sum(axis=0, dtype=np.uint8) > 1)):
            path = self.project.catalogue.paths[twice[0]]
            raise InputError(f"{path} is marked yes for more than one of these labels, so they cannot be classes.")
        marks = np.where(snapshot.files[:, None] >= 0, _marks(statuses).T[snapshot.files], np.int8(UNKNOWN))
        earlier, model = None, None
        if basis.saved:
            earlier, trained = basis.examples(starts), basis.saved.trained
            is_as_saved = [start and start.places for start in starts] == [(at,) for at in range(trained.n_classes)]
            model = trained.model if isinstance(trained, TrainedClasses) and is_as_saved else None
        elif any(starts):
            earlier = self._stand_ins(names, basis, [place for place, start in enumerate(starts) if start])
        return _Sorting(names, ClassRanker(snapshot.space, marks, earlier, model), basis, statuses, starts)

    def _stand_ins(self, names: list[str], basis: Basis, applied: list[int]) -> MarkedRows:
        """Return examples of classes that were applied from separate files, whose rows cannot be mixed."""
        predicted, snapshot, chosen = self.classing.class_of_each(names), basis.snapshot, []
        for place in applied:
            files = np.flatnonzero((predicted.places == place) & (predicted.scores > 0) & (snapshot.rows >= 0))
            chosen.append(files[best(predicted.scores[files], _STAND_INS)])
        files = np.concatenate(chosen)
        return MarkedRows(
            snapshot.space.rows[snapshot.rows[files]], np.eye(len(names), dtype=np.int8)[predicted.places[files]]
        )

    def _verdicts(self, found: _Sorting, job: Job) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the files that have no answer and can be given a class, with that class and its score."""
        verdicts = found.ranker.verdicts(rows := found.remaining(), job)
        given = verdicts.first >= 0
        return found.basis.snapshot.files[rows[given]], verdicts.first[given], (1 + verdicts.lead[given]) / 2


def _marks(statuses: np.ndarray) -> np.ndarray:
    """Return what a person has said of each class and file. A yes is a no for the rest, exclusive or not."""
    yes = statuses == Status.YES.value
    return np.where(yes.any(axis=0) | (statuses == Status.NO.value), yes, np.int8(UNKNOWN))
