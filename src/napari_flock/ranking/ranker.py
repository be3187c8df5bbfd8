"""One label's classifier on a folder's rows: pages, scores, sub-concepts and doubted marks."""

import threading
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import expit

from napari_flock.errors import InputError
from napari_flock.execution import Job, Progress, one_blas_thread
from napari_flock.ranking.classifier import CHUNK, HierarchicalClassifier
from napari_flock.ranking.examples import MarkedRows
from napari_flock.ranking.expert_tree import ExpertTree
from napari_flock.ranking.linear import Floats, Rows, best, in_chunks
from napari_flock.ranking.published import PublishedTree
from napari_flock.ranking.shortlist import shortlisted
from napari_flock.ranking.space import Space
from napari_flock.ranking.trained import TrainedLabel
from napari_flock.ranking.variety import CANDIDATES, spanning

MODES = ("likeliest", "uncertain", "unexplored")

# Rows that are scored exactly for a page: this many, or this share if that is more. A longer list comes closer to exact
# scoring and makes a round slower; docs/figures.md has both for these values.
_SHORTLIST = 8192
_SHORTLIST_SHARE = 0.025
# How far below the threshold a plane's estimate may lie for its row to be checked as a member of a sub-concept.
_MEMBER_MARGIN = 3.0


@dataclass(frozen=True, eq=False)
class SubConcept:
    """One look of a label.

    Attributes
    ----------
    examples : ndarray
        The rows marked yes, most typical first.
    members : ndarray
        The unmarked rows that are predicted yes, likeliest first.
    """

    examples: Rows
    members: Rows


class Ranker:
    """Ranks the rows of a `Space` for one label. Keep it between rounds, and use it from one thread at a time.

    Parameters
    ----------
    space : Space
    scoring : {"kernel", "published"}, default "kernel"
    random_state : int, default 0
    examples : MarkedRows, optional
        Marks from another folder, on the same embedding, that are learned together with this one's.
    start : ExpertTree or PublishedTree, optional
        The model that those gave there. It serves as it is until the first mark here.

    Attributes
    ----------
    classifier : HierarchicalClassifier
        The label's classifier, fitted once there is a yes.
    """

    THRESHOLD = 0.5

    def __init__(
        self,
        space: Space,
        *,
        scoring: str = "kernel",
        random_state: int = 0,
        examples: MarkedRows | None = None,
        start: ExpertTree | PublishedTree | None = None,
    ) -> None:
        self.space = space
        self.classifier = HierarchicalClassifier(scoring, random_state=random_state)
        self.classifier.check_parameters()
        self._examples, self._start = examples or MarkedRows(space.rows[:0], np.empty((0, 1), np.int8)), start
        self._yes = self._no = np.empty(0, np.intp)
        self._fitted: ExpertTree | PublishedTree | None = None
        self._estimates: Floats | None = None

    def fit(self, yes: ArrayLike, no: ArrayLike = ()) -> "Ranker":
        """Learn from all current marks, as row numbers. The result depends on the two sets alone."""
        is_yes, is_no = self.space.mask(yes), self.space.mask(no)
        if (both := is_yes & is_no).any():
            raise InputError(f"Row {both.argmax()} is marked both yes and no.")
        yes, no = np.flatnonzero(is_yes), np.flatnonzero(is_no)
        if self._fitted and np.array_equal(yes, self._yes) and np.array_equal(no, self._no):
            return self
        marked = self.space.rows[np.append(yes, no)]
        earlier = self._examples.apart_from(marked)
        if self._start and not len(marked):
            self._fitted = self._start
        elif len(yes) or earlier.marks.any():
            most = self.classifier.max_unmarked
            pool = self.space.shuffled[: most + len(marked)]
            unmarked = pool[~(is_yes[pool] | is_no[pool])][:most]
            rows = np.vstack([marked, self.space.rows[unmarked], earlier.rows])
            marks = np.append(np.repeat([1, 0, -1], [len(yes), len(no), len(unmarked)]), earlier.marks)
            self._fitted = self.classifier.fit_rows(rows, marks, self.space.embedding).model_
        else:
            self._fitted = None
        self._yes, self._no, self._estimates = yes, no, None
        return self

    def page(
        self, n: int, mode: str = "likeliest", *, exclude: ArrayLike | None = None, among: ArrayLike | None = None
    ) -> Rows:
        """Return up to ``n`` unmarked rows to show next.

        Parameters
        ----------
        n : int
        mode : {"likeliest", "uncertain", "unexplored"}, default "likeliest"
            The highest scores; those nearest the threshold; or a spread of what no mark is near, which is also
            what any mode gives before the first yes.
        exclude, among : row numbers or a mask, optional
            Rows to leave out, and rows to keep to.
        """
        if mode not in MODES or n < 0:
            raise InputError(f"A page has 0 or more images and a mode of {', '.join(MODES)}; not {n} and {mode!r}.")
        candidates = self.space.in_order(self._open(exclude, among))
        if not n or not len(candidates):
            return candidates[:0]
        if mode == "unexplored" or not self._fitted:
            with one_blas_thread:
                rows = self.space.rows
                first = spanning(rows[candidates[:CANDIDATES]], rows[np.append(self._yes, self._no)], n)
            return np.append(candidates[first], candidates[CANDIDATES:n])

        def merit(values: Floats) -> Floats:
            return values if mode == "likeliest" else -np.abs(values)

        length = max(_SHORTLIST, int(_SHORTLIST_SHARE * len(self.space)), 4 * n)
        if len(candidates) > 1.5 * length and (estimates := self._estimated()) is not None:
            estimates, cells = estimates[candidates], self.space.cells[candidates]
            places, values = shortlisted(lambda at: self._decide(candidates[at]), merit, estimates, cells, length)
            return candidates[places[best(merit(values), n)]]
        return candidates[best(merit(self._decide(candidates)), n)]

    def scores(
        self,
        rows: ArrayLike | None = None,
        *,
        progress: Progress | None = None,
        cancel: threading.Event | None = None,
    ) -> Floats:
        """Return the exact score of ``rows``, or of all, from 0 to 1. Above `THRESHOLD` is predicted yes."""
        numbers = np.arange(len(self.space))
        return expit(self._decide(numbers if rows is None else numbers[_index(rows)], Job(progress, cancel)))

    def sub_concepts(self) -> list[SubConcept]:
        """Return the label's looks, largest first; none before the first yes."""
        if not self._fitted:
            return []
        candidates = self.space.in_order(self._open())
        if len(candidates) > 1.5 * _SHORTLIST and (estimates := self._estimated()) is not None:
            candidates = candidates[estimates[candidates] > -_MEMBER_MARGIN]
        values = self._decide(candidates)
        members = candidates[best(values, int(np.count_nonzero(values > 0)))]
        rows, yes = self.space.rows, self._yes
        both = np.append(yes, members)
        looks = in_chunks(lambda part: self._model.concept_of(rows[both[part]]), np.empty_like(both), CHUNK)
        concepts = []
        for look in np.unique(looks):
            examples = yes[looks[: len(yes)] == look]
            typical = rows[examples] @ rows[examples].sum(axis=0)
            concepts.append(SubConcept(examples[best(typical, len(typical))], members[looks[len(yes) :] == look]))
        return sorted(concepts, key=lambda concept: -len(concept.examples) - len(concept.members))

    def doubted(self, n: int = 20) -> Rows:
        """Return up to ``n`` marks that the other marks contradict, worst first."""
        marked, model = np.append(self._yes, self._no), self._fitted
        if not model or not len(marked):
            return marked[:0]
        values = model.left_out[: len(marked)] if isinstance(model, ExpertTree) else self._decide(marked)
        against = np.append(-values[: len(self._yes)], values[len(self._yes) :])
        if len(self._yes) == 1 and not self._examples.marks.any():  # No other mark could speak for it.
            against[0] = 0
        return marked[best(against, min(n, int(np.count_nonzero(against > 0))))]

    def trained(self) -> TrainedLabel:
        """Return the label as it is now, to be saved or applied to other images."""
        return TrainedLabel(self.space.embedding, self._model)

    @property
    def _model(self) -> ExpertTree | PublishedTree:
        if not self._fitted:
            raise InputError("This label has no example yet. Mark at least one image as yes.")
        return self._fitted

    def _open(self, exclude: ArrayLike | None = None, among: ArrayLike | None = None) -> NDArray[np.bool_]:
        mask = ~self.space.mask(exclude)
        mask[self._yes] = mask[self._no] = False
        return mask if among is None else mask & self.space.mask(among)

    def _decide(self, rows: Rows, job: Job | None = None) -> Floats:
        model, out = self._model, np.empty(len(rows), np.float32)
        return in_chunks(lambda part: model.decide(self.space.rows[rows[part]]), out, CHUNK, job, "Scoring")

    def _estimated(self) -> Floats | None:
        """Return a quick estimate of every row's score, where the scoring has one."""
        if self._estimates is None and isinstance(model := self._model, ExpertTree):
            with one_blas_thread:
                self._estimates = self.space.planes(*model.tangents(self.space.centres))
        return self._estimates


def _index(rows: ArrayLike) -> NDArray[np.integer]:
    return np.asarray(rows) if np.size(rows) else np.empty(0, np.intp)
