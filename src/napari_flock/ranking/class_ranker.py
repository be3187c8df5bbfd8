"""Classes that exclude each other, on a folder's rows: pages that teach, verdicts, and the mistakes to expect."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from napari_flock.execution import Job, one_blas_thread
from napari_flock.ranking.audit import Interval
from napari_flock.ranking.class_tree import CAPACITY, RIDGE_SHARE, ClassTree
from napari_flock.ranking.classifier import CHUNK
from napari_flock.ranking.examples import UNKNOWN, MarkedRows
from napari_flock.ranking.expert import BLOCK_SHARPNESS, RIDGES, Expert, solver
from napari_flock.ranking.leaves import fair_sample
from napari_flock.ranking.linear import Floats, Rows, best, in_chunks, some
from napari_flock.ranking.mistakes import Verdicts, count_mistakes
from napari_flock.ranking.space import Space
from napari_flock.ranking.variety import CANDIDATES, spanning

# Unmarked rows that the discriminant learns from: some 15 for each of its columns. A round's time grows with them.
_UNMARKED = 4000
# Rows that are scored for a page. In a larger folder, these hold more close calls than a person will ever see.
_POOL = 10_000
# A page is the most varied half of the closest calls. A wider choice taught less on the benchmark folders.
_CHOICE = 2
# The model learns from its own guesses, so it can be sure and wrong about a whole natural group that mixes classes,
# such as one batch of slides. This share of the close calls yields to images that a second opinion disputes.
_DISPUTED_SHARE = 0.3
# The rows and marks that the second opinion takes. A group of 1% has 30 of the rows; more would slow a round.
_DISPUTED_POOL, _DISPUTING_MARKS = 3000, 384
# A part of each page is drawn at random, for the estimate of mistakes: up to half until there are this many drawn
# images, and then this share. More narrows its interval, and teaches less.
_FIRST_DRAWN, _DRAWN_SHARE = 25, 0.1
# Drawn images with a class, below which the estimate would be little more than what was assumed.
_LEAST_DRAWN = 10
# The drawn images end where fewer than this share of them has a class, which allows for some that were skipped.
_ANSWERED = 0.8
# Each fold is a whole fit. With fewer, the models that judge the drawn images are much worse than the real one.
_FOLDS = 5


class Mistakes(NamedTuple):
    """The number of wrong classes to expect, and how many lie between each pair (an upper triangle), and the sample."""

    wrong: Interval
    pairs: NDArray[np.float64]
    n_drawn: int


class ClassRanker:
    """A model of some classes' marks.

    Parameters
    ----------
    space : Space
        Its rows are in a random order, so the first few are a random sample.
    marks : ndarray of shape (n_rows, n_classes)
        1 for yes, 0 for no, or `UNKNOWN`. A row has at most one yes, and is then no for the others.
    earlier : MarkedRows, optional
        Marks from another folder, on the same embedding.
    start : ClassTree, optional
        The model that those gave there. It serves as it is until the first mark here.

    Attributes
    ----------
    model : ClassTree or None
        None until some image has a class.
    open : ndarray of bool
        The rows that have no class, and could have one.
    """

    def __init__(
        self, space: Space, marks: NDArray[np.int8], earlier: MarkedRows | None = None, start: ClassTree | None = None
    ) -> None:
        self.space, self.marks = space, marks
        self.open = (marks == UNKNOWN).any(axis=1)
        is_marked = (marks != UNKNOWN).any(axis=1)
        self.examples = own = MarkedRows(space.rows[is_marked], marks[is_marked])
        self._marked = np.flatnonzero(is_marked)
        if earlier is not None:
            earlier = earlier.apart_from(own.rows)
            self.examples = MarkedRows(np.vstack([own.rows, earlier.rows]), np.vstack([own.marks, earlier.marks]))
        self._unmarked = space.rows[space.in_order(~is_marked)[:_UNMARKED]]
        self.taught = (self.examples.marks == 1).any(axis=0)
        self._start = start
        self.model = None if len(self._marked) else start
        if self.model is None and self.taught.any():
            with one_blas_thread:
                self.model = self._fit(self.examples, self._unmarked)

    def page(self, n: int, exclude: NDArray[np.bool_], *, at_random: bool = False) -> Rows:
        """Return up to ``n`` open rows.

        A few are drawn at random. The rest are close calls and disputed verdicts, or while a class has no example,
        close calls and parts of the folder that no mark is near.
        """
        rows, candidates = self.space.rows, np.flatnonzero(self.open & ~exclude)[: max(_POOL, n)]
        has_borders = self.taught.sum() > 1
        n_drawn = max(round(n * _DRAWN_SHARE), min(n // 2, _FIRST_DRAWN - len(self._drawn())))
        chosen, candidates = np.split(candidates, [n if at_random else n_drawn])
        n_close = (n - len(chosen)) // (1 if self.taught.all() else 2) * has_borders
        with one_blas_thread:
            if n_close and len(candidates):
                first, _, lead = self.verdicts(candidates)
                disputed = np.empty(0, np.intp)
                if self.taught.all():
                    disputes = self._disputes(candidates[:_DISPUTED_POOL], first[:_DISPUTED_POOL])
                    disputed = best(disputes, int(_DISPUTED_SHARE * n_close))
                chosen, n_close = np.append(chosen, candidates[disputed]), n_close - len(disputed)
                if len(close := np.delete(candidates, disputed)[best(-np.delete(lead, disputed), _CHOICE * n_close)]):
                    chosen = np.append(chosen, self._varied(close, self.examples.rows, n_close))
            if len(chosen) < n and len(rest := candidates[~np.isin(candidates, chosen)]):
                seen = np.vstack([self.examples.rows, rows[chosen]])
                chosen = np.append(chosen, self._varied(rest, seen, n - len(chosen)))
        return chosen

    def verdicts(self, rows: Rows, job: Job | None = None) -> Verdicts:
        """Return what the model makes of some rows. None gets a class for which it is marked no."""
        model = self.model

        def judge(part: slice) -> NDArray[np.float32]:
            marks = self.marks[rows[part]]
            scores = model.scores(self.space.rows[rows[part]]) if model else np.full(marks.shape, -np.inf)
            return np.column_stack(Verdicts.of(np.where(marks == 0, -np.inf, scores)))

        first, second, lead = in_chunks(judge, np.empty((len(rows), 3), np.float32), CHUNK, job, "Scoring").T
        return Verdicts(first.astype(np.intp), second.astype(np.intp), lead)

    def mistakes(self, rows: Rows, job: Job) -> Mistakes | None:
        """Estimate the wrong verdicts among ``rows``. None if too few drawn images have a class to tell."""
        kinds = self.examples.classes()
        tried = some(self._drawn(), 2 * CAPACITY)
        if len(tried) < _LEAST_DRAWN or self.taught.sum() < 2:
            return None
        tried = tried[np.argsort(kinds[tried], kind="stable")]

        def held_out(fold: int) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
            out = tried[fold::_FOLDS]
            hidden, kept = self.examples.rows[out], ~np.isin(np.arange(len(kinds)), out)
            unmarked = np.vstack([self._unmarked, hidden])
            model = self._fit(self.examples.where(kept), unmarked)
            verdicts = Verdicts.of(model.scores(hidden))
            return verdicts.lead, verdicts.first != kinds[out]

        with one_blas_thread:
            folds = list(job.part(0, 0.5).map(held_out, range(_FOLDS), "Checking the marks"))
        leads, wrong = map(np.concatenate, zip(*folds, strict=True))
        verdicts = self.verdicts(rows, job.part(0.5, 1))
        count, chances = count_mistakes(leads, wrong, verdicts.lead, lacks_class=not self.taught.all())
        pairs = np.zeros((len(self.taught),) * 2)
        np.add.at(pairs, (verdicts.first, verdicts.second), chances * (verdicts.first >= 0))
        return Mistakes(count, np.triu(pairs + pairs.T, 1), len(tried))

    def _fit(self, examples: MarkedRows, unmarked: NDArray[np.float32]) -> ClassTree:
        brought = 1 - len(self._marked) / len(self.examples.rows)
        return ClassTree.fit(examples, unmarked, self.space.embedding.views, self._start, brought)

    def _disputes(self, rows: Rows, verdicts: Rows) -> Floats:
        """Return by how much another class beats each row's verdict, by the marks alone and with no group view."""
        group, *others = self.space.embedding.views
        metric = np.float32((BLOCK_SHARPNESS / len(others)) ** 0.5)
        taught = self.examples.where(fair_sample(self.examples.classes(), _DISPUTING_MARKS, 0))
        points, answers = taught.rows[:, group:] * metric, (taught.marks == 1) - np.float32(1 / len(self.taught))
        expert = Expert(points, solver(points, RIDGE_SHARE * RIDGES[0])(answers))
        scores = np.where(self.marks[rows] == 0, -np.inf, expert(self.space.rows[rows, group:] * metric))
        every = np.arange(len(rows))
        own, scores[every, verdicts] = scores[every, verdicts], -np.inf
        return np.asarray(scores.max(axis=1) - own, np.float32)

    def _drawn(self) -> Rows:
        """Return the places among the examples of the first rows, as far as nearly all of those have an answer."""
        marked, kinds = self._marked, self.examples.classes()[: len(self._marked)]
        is_answered = ~self.open[marked]
        within = is_answered & (np.cumsum(is_answered) >= _ANSWERED * (marked + 1))
        return np.flatnonzero((kinds >= 0) & (marked <= marked[within].max(initial=-1)))

    def _varied(self, candidates: Rows, seen: NDArray[np.float32], n: int) -> Rows:
        first = spanning(self.space.rows[candidates[:CANDIDATES]], seen, n)
        return np.append(candidates[first], candidates[CANDIDATES:n])
