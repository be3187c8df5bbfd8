"""What the model says about a label: pages, groups, doubts, audits and predictions."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from napari_flock.annotation.bases import NOT_INDEXED, Bases, Basis
from napari_flock.annotation.index.index import Index
from napari_flock.annotation.index.picture_vectors import PictureVectors
from napari_flock.annotation.index.rows import Snapshot
from napari_flock.annotation.index.saved_label import SavedLabel
from napari_flock.annotation.index.vectors import DamagedVectors
from napari_flock.annotation.project.history import Start
from napari_flock.annotation.project.labelling import Labelling, label_name
from napari_flock.annotation.project.project import PathLike
from napari_flock.annotation.project.statuses import Status
from napari_flock.annotation.results import AuditSample, Group, Scores
from napari_flock.errors import InputError
from napari_flock.execution import Job, Progress
from napari_flock.features.extractor import WORKING_SIDE
from napari_flock.io.pictures import load_picture
from napari_flock.ranking.audit import draw_audit

if TYPE_CHECKING:  # It brings scikit-learn, which exporting and importing should not wait for.
    from napari_flock.ranking.ranker import Ranker

# Enough to go to and fro between two labels without training again. Each may hold an estimate for every image.
_RANKERS_KEPT = 2


class _Round(NamedTuple):
    """A label's ranker, fitted to its marks as they stand."""

    ranker: "Ranker"
    basis: Basis
    statuses: np.ndarray

    @property
    def snapshot(self) -> Snapshot:
        return self.basis.snapshot


def check_threshold(threshold: float) -> None:
    """Refuse a threshold that is no score."""
    if not 0 <= threshold <= 1:
        raise InputError(f"The threshold lies between 0 and 1, not at {threshold}.")


class Suggester:
    """Trains a model on a label's marks and an index's rows, and asks it about the other images."""

    def __init__(self, labelling: Labelling, index: Index, *, scoring: str) -> None:
        self.project, self.labelling, self.index = labelling.project, labelling, index
        self.scoring, self.bases = scoring, Bases(index)
        self._rankers: dict[str, tuple[Snapshot, Start | None, Ranker]] = {}
        self._last_scores: tuple[Ranker, np.ndarray, Scores] | None = None
        self._ranking = threading.RLock()

    def suggest(
        self,
        label: str,
        n: int = 50,
        *,
        mode: str = "likeliest",
        like: PathLike | np.ndarray | None = None,
        exclude: Any = (),
        wait: bool = True,
    ) -> list[str]:
        """Return up to ``n`` unmarked images to look at next.

        Parameters
        ----------
        label : str
        n : int, default 50
        mode : {"likeliest", "uncertain", "unexplored"}, default "likeliest"
            Likeliest first; those that the model is least sure of; or those most unlike any that is marked.
            With no yes yet, each spans the folder's variety.
        like : path or ndarray of shape (channels, height, width), optional
            Return the images most like this one instead: one of the folder's, any other file, or pixels.
        exclude : iterable of str
            Images to pass over.
        wait : bool, default True
            Finish indexing first. With False, rank what has been indexed so far.
        """
        from napari_flock.ranking.ranker import MODES

        if mode not in MODES or n < 0:
            raise InputError(f"A page has 0 or more images and a mode of {', '.join(MODES)}; not {n} and {mode!r}.")
        with self._round(label, wait=wait) as found:
            statuses = found.statuses if found else self.labelling.statuses(label)
            passed = (statuses >= Status.NO.value) | ~self.project.catalogue.readable()
            passed[self.project.numbers(exclude)] = True
            # Images that were accepted as a group have been found, and come last.
            # What an applied model predicts, nobody has seen yet.
            come_last = mode != "uncertain" and like is None and not (found and found.basis.saved)
            accepted = (statuses == Status.PREDICTED_YES.value) & come_last
            files = np.empty(0, int)
            if like is not None and found is None:
                raise InputError(NOT_INDEXED)
            for later in (accepted, False)[: 1 + accepted.any()] if found else ():
                assert found is not None
                if (wanted := n - len(files)) > 0:
                    left_out = found.snapshot.excluded(passed | later)
                    if like is None:
                        rows = found.ranker.page(wanted, mode, exclude=left_out)
                    else:
                        rows = found.snapshot.space.like(self._vector(like, found.basis), wanted, exclude=left_out)
                    files = np.append(files, found.snapshot.files[rows])
                    passed[files] = True
        if len(files) < n:  # The rest has no features, or none yet.
            order = self.project.catalogue.shuffled
            files = np.append(files, order[~passed[order]][: n - len(files)])
        return self._paths(files)

    def groups(self, label: str, *, wait: bool = True) -> list[Group]:
        """Return the label's sub-concepts, largest first. Members are likeliest first, and have no yes or mark."""
        with self._round(label, wait=wait) as found:
            if found is None:
                return []
            decided = found.snapshot.excluded(found.statuses >= Status.PREDICTED_YES)
            return [
                Group(
                    *(self._paths(found.snapshot.files[rows]) for rows in (c.examples, c.members[~decided[c.members]]))
                )
                for c in found.ranker.sub_concepts()
            ]

    def accept_group(
        self, label: str, group: Group, *, answers: Mapping[str, bool] | None = None, wait: bool = True
    ) -> int:
        """Predict yes for the group's members that have no mark, as one action. Returns their number.

        ``answers`` are a person's, about members that were seen. They become marks in the same action.
        """
        with self._trained(label, wait=wait) as found:
            rows = found.snapshot.rows_of(
                self.project.numbers(path for path in group.members if path not in (answers or ()))
            )
            files, scores = found.snapshot.files[rows], found.ranker.scores(rows)
            found.basis.check_depths(label, files, found.statuses)
        return self.labelling.store_predictions(
            label, files, np.ones(len(files), bool), scores, "Accept a group", answers
        )

    def doubted(self, label: str, *, wait: bool = True) -> list[str]:
        """Return the label's marked images, with those that its other marks contradict most coming first."""
        with self._round(label, wait=wait) as found:
            marked = np.flatnonzero((found.statuses if found else self.labelling.statuses(label)) >= Status.NO)
            first = found.snapshot.files[found.ranker.doubted(len(marked))] if found and len(marked) else marked[:0]
        return self._paths(np.append(first, np.setdiff1d(marked, first)))

    def scores(self, label: str, *, progress: Progress | None = None, cancel: threading.Event | None = None) -> Scores:
        """Score every unmarked image. Above 0.5, the model takes it for a yes."""
        with self._trained(label, wait=True, job=Job(progress, cancel)) as found:
            marks = np.where(found.statuses >= Status.NO, found.statuses, 0)
            last = self._last_scores
            if last is None or last[0] is not found.ranker or not np.array_equal(last[1], marks):
                rows = np.flatnonzero(~found.snapshot.excluded(marks > 0))
                found.basis.check_depths(label, found.snapshot.files[rows], found.statuses)
                values = found.ranker.scores(rows, progress=progress, cancel=cancel)
                last = self._last_scores = (
                    found.ranker,
                    marks,
                    Scores(found.snapshot.files[rows], values, self.project.catalogue.paths),
                )
        return last[2]

    def audit(
        self,
        label: str,
        *,
        size: int = 100,
        threshold: float = 0.5,
        random_state: int | None = None,
        progress: Progress | None = None,
        cancel: threading.Event | None = None,
    ) -> AuditSample:
        """Draw a sample from which to estimate the precision at a threshold, and the positives still unfound."""
        scores = self.scores(label, progress=progress, cancel=cancel)
        if not len(scores.files):
            raise InputError(f"Every image is marked for “{label}”, so there is nothing left to audit.")
        drawn = draw_audit(scores.files, scores.values, threshold=threshold, size=size, random_state=random_state)
        below = np.intersect1d(drawn.rows, scores.files[scores.values <= threshold])
        return AuditSample(self._paths(drawn.rows), drawn, frozenset(self._paths(below)))

    def predict(
        self,
        label: str,
        *,
        threshold: float = 0.5,
        progress: Progress | None = None,
        cancel: threading.Event | None = None,
    ) -> int:
        """Label every unmarked image by its score, as one action. Returns how many are predicted yes.

        Predictions replace earlier ones, never train the model, and give way to any mark.
        """
        check_threshold(threshold)
        scores = self.scores(label, progress=progress, cancel=cancel)
        return self.labelling.store_predictions(
            label, scores.files, scores.values > threshold, scores.values, "Label the rest"
        )

    def model(self, label: str, job: Job) -> SavedLabel:
        """Return the label's model as it is now."""
        with self._trained(label, wait=True, job=job) as found:
            label = label_name(label)
            return SavedLabel(label, found.ranker.trained(), *found.basis.description(label, found.statuses))

    @contextmanager
    def _round(self, label: str, *, wait: bool, job: Job | None = None) -> Iterator[_Round | None]:
        label, job = label_name(label), job or Job()
        statuses, start = self.labelling.statuses(label), self.labelling.start(label)
        if start:
            basis = self.bases.applied(start.key, wait=wait, job=job)
        else:
            marked = [np.flatnonzero(statuses == status.value) for status in (Status.YES, Status.NO)]
            if not wait and (rows := self.index.rows) and rows.scout:
                rows.scout.follow(*marked)
            basis = self.bases.own(np.concatenate(marked), wait=wait, job=job)
        if basis is None:
            yield None
            return
        statuses, snapshot = self.labelling.statuses(label), basis.snapshot  # The wait may have been long.
        yes, no = (snapshot.rows_of(statuses == status.value) for status in (Status.YES, Status.NO))
        with self._ranking:
            known = self._rankers.pop(label, None)
            ranker = known[2] if known and known[:2] == (snapshot, start) else self._new_ranker(basis, start)
            kept = [item for item in self._rankers.items() if item[1][0] is snapshot]
            self._rankers = dict([*kept, (label, (snapshot, start, ranker))][-_RANKERS_KEPT:])
            yield _Round(ranker.fit(yes, no), basis, statuses)

    def _new_ranker(self, basis: Basis, start: Start | None) -> "Ranker":
        from napari_flock.ranking.ranker import Ranker
        from napari_flock.ranking.trained import TrainedLabel

        if basis.saved is None or start is None:
            return Ranker(basis.snapshot.space, scoring=self.scoring)
        trained = basis.saved.trained
        model = trained.model if isinstance(trained, TrainedLabel) else None
        return Ranker(basis.snapshot.space, scoring=self.scoring, examples=basis.examples([start]), start=model)

    @contextmanager
    def _trained(self, label: str, *, wait: bool, job: Job | None = None) -> Iterator[_Round]:
        if not self.labelling.has_examples(label):
            raise InputError(f"Mark at least one image as yes for “{label}” first.")
        with self._round(label, wait=wait, job=job) as found:
            if found is None:
                raise InputError(NOT_INDEXED)
            yield found

    def _vector(self, like: PathLike | np.ndarray, basis: Basis) -> np.ndarray:
        source, file = basis.source, -1
        if not isinstance(like, np.ndarray):
            path = self.project.folder / like if (self.project.folder / like).is_file() else Path(like)
            file = self.project.catalogue.listing.find(
                path.absolute().as_posix().removeprefix(f"{self.project.folder.as_posix()}/")
            )
        if file >= 0 and source.slots[file] >= 0:
            with suppress(DamagedVectors):
                return source.vectors(np.array([file]))[:1][0]
        if not isinstance(source, PictureVectors):
            raise InputError("With a table of features, “like this image” needs an image that has a row in the table.")
        if not isinstance(like, np.ndarray):
            like = load_picture(
                self.project.catalogue.listing.files(file) if file >= 0 else path, at_least=WORKING_SIDE
            )
        return source.extractor.extract(like)

    def _paths(self, files: np.ndarray) -> list[str]:
        paths = self.project.catalogue.paths
        return [paths[file] for file in files.tolist() if file >= 0]
