"""The hierarchical classifier, as a scikit-learn estimator."""

from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import expit
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from napari_flock.errors import InputError
from napari_flock.execution import one_blas_thread
from napari_flock.ranking.embedding import Embedding
from napari_flock.ranking.expert_tree import ExpertTree
from napari_flock.ranking.linear import Floats, Rows, in_chunks, some
from napari_flock.ranking.published import PublishedTree, Rules

SCORINGS = ("kernel", "published")
# Rows scored at a time. More spreads a task's overhead, and makes its matrix of rows by marks larger.
CHUNK = 1024

_RANGES = {
    "max_unmarked": (Integral, 0, 10**7),
    "expert_size": (Integral, 2, 20_000),
    "max_branches": (Integral, 2, 100),
    "purity": (Real, 0.5, 1),
    "min_marks": (Integral, 1, 10**7),
}


class HierarchicalClassifier(ClassifierMixin, BaseEstimator):
    """A tree of one label's sub-concepts, learned from yes, no and unmarked samples.

    Parameters
    ----------
    scoring : {"kernel", "published"}, default "kernel"
        "kernel" adapts the features to all the samples given, and scores by a kernel expert at each leaf.
        "published" is the tree and confidence of Chiang et al. (2008), on the features as they are.
    blocks : sequence of int, optional
        For "kernel": the lengths of groups of columns, such as colour and texture, that the marks weigh as wholes.
    max_unmarked : int, default 1600
        The most unmarked samples that help to shape the tree. More are cut down at random.
    expert_size : int, default 768
        For "kernel": the most marks that one expert learns from. Nodes with more are divided.
    max_branches : int, default 8
        For "published": the most children of a node (the paper's b).
    purity : float, default 0.8
        For "published": a node is a leaf once more than this share of its marks agree (H_s).
    min_marks : int, default 5
        For "published": a node with fewer marks is a leaf (H_d).
    random_state : int, RandomState or None, default 0
        Seeds sampling and k-means.

    Attributes
    ----------
    classes_ : ndarray of shape (2,)
        No and yes: 0 and 1, unless ``y`` has two other values.
    tree_ : Node
        The root of the tree.
    embedding_ : Embedding or None
        What "kernel" has learned of the features from all samples, marked or not.
    n_features_in_ : int
        The number of columns.

    Examples
    --------
    >>> X = [[0.0, 0.1], [0.1, 0.0], [0.1, 0.1], [5.0, 5.1], [5.1, 5.0], [5.1, 5.1]]
    >>> HierarchicalClassifier().fit(X, [1, -1, -1, -1, -1, -1]).predict(X)
    array([1, 1, 1, 0, 0, 0])
    """

    def __init__(
        self,
        scoring: str = "kernel",
        *,
        blocks: Sequence[int] | None = None,
        max_unmarked: int = 1600,
        expert_size: int = 768,
        max_branches: int = 8,
        purity: float = 0.8,
        min_marks: int = 5,
        random_state: Any = 0,
    ) -> None:
        self.scoring = scoring
        self.blocks = blocks
        self.max_unmarked = max_unmarked
        self.expert_size = expert_size
        self.max_branches = max_branches
        self.purity = purity
        self.min_marks = min_marks
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike) -> "HierarchicalClassifier":
        """Learn the label.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        y : array-like of shape (n_samples,)
            1 for yes, 0 for no and -1 for unmarked. One yes is enough.
        """
        self.check_parameters()
        features, answers = validate_data(self, X, y, dtype=np.float32)
        self.classes_, marks = _marks(answers)
        embedding = Embedding.fit(features, self.blocks) if self.scoring == "kernel" else None
        used = np.append(np.flatnonzero(marks >= 0), some(np.flatnonzero(marks < 0), self.max_unmarked))
        return self._grow(embedding.transform(features[used]) if embedding else features[used], marks[used], embedding)

    def fit_rows(self, rows: Floats, marks: NDArray[np.integer], embedding: Embedding) -> "HierarchicalClassifier":
        """Learn from ``rows`` that ``embedding`` has made already, as all labels of one folder do."""
        self.check_parameters()
        self.classes_, self.n_features_in_ = np.array([0, 1]), embedding.n_features
        return self._grow(rows, marks, embedding)

    def decision_function(self, X: ArrayLike) -> NDArray[np.float64]:
        """Return a score of shape (n_samples,): higher is likelier, and positive is predicted yes."""
        return self._apply("decide", X, np.float64)

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        """Return 1 where the label is predicted and 0 elsewhere."""
        yes = self.decision_function(X) > 0
        return self.classes_[yes.astype(int)]

    def predict_proba(self, X: ArrayLike) -> NDArray[np.float64]:
        """Return the score on a scale of 0 to 1, of shape (n_samples, 2). It is not calibrated."""
        yes = expit(self.decision_function(X))
        return np.column_stack([1 - yes, yes])

    def sub_concept(self, X: ArrayLike) -> Rows:
        """Return the number of the sub-concept nearest to each sample, whether or not it is predicted yes."""
        return self._apply("concept_of", X, np.intp)

    def confidence(self, X: ArrayLike) -> NDArray[np.float64]:
        """Return the paper's equation 5 itself, which needs ``scoring="published"``."""
        if self.scoring != "published":
            raise InputError(f'The paper\'s confidence needs scoring="published", not {self.scoring!r}.')
        return self._apply("confidence", X, np.float64)

    def check_parameters(self) -> None:
        """Raise `InputError` for a parameter that is out of range."""
        if not isinstance(self.scoring, str) or self.scoring not in SCORINGS:
            raise InputError(f"scoring must be one of {', '.join(SCORINGS)}, not {self.scoring!r}.")
        for name, (kind, low, high) in _RANGES.items():
            value: Any = getattr(self, name)
            if not isinstance(value, kind) or not low <= value <= high:  # type: ignore[operator]
                noun = "whole number" if kind is Integral else "number"
                raise InputError(f"{name} must be a {noun} from {low:,} to {high:,}, not {value!r}.")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags

    def _grow(self, rows: Floats, marks: NDArray[np.integer], embedding: Embedding | None) -> "HierarchicalClassifier":
        seed = int(check_random_state(self.random_state).randint(2**31 - 1))
        self.model_: ExpertTree | PublishedTree
        with one_blas_thread:
            if self.scoring == "kernel" and embedding is not None:
                self.model_ = ExpertTree.fit(rows, marks, embedding, self.expert_size, seed)
            else:
                rules = Rules(self.max_branches, self.purity, self.min_marks)
                self.model_ = PublishedTree.fit(rows, marks, rules, seed)
        self.embedding_, self.tree_ = embedding, self.model_.root
        return self

    def _apply(self, method: str, X: ArrayLike, dtype: type) -> NDArray[Any]:
        check_is_fitted(self)
        features = validate_data(self, X, dtype=[np.float64, np.float32], reset=False)
        rows, function = self.embedding_.rows if self.embedding_ else np.asarray, getattr(self.model_, method)
        return in_chunks(lambda part: function(rows(features[part])), np.empty(len(features), dtype), CHUNK)


def _marks(answers: NDArray[Any]) -> tuple[NDArray[Any], NDArray[np.int8]]:
    """Return the two classes, and each sample as 1, 0 or -1."""
    check_classification_targets(answers)
    unmarked = answers == -1
    classes = np.unique(answers[~unmarked])
    if len(classes) > 2:
        raise InputError(
            f"Only binary classification is supported: y is 1 for yes, 0 for no and -1 for unmarked, "
            f"but it has {len(classes)} classes. Fit one classifier for each label."
        )
    if len(classes) < 2:
        if classes.tolist() != [1]:
            raise InputError("y needs at least one yes (1), but it has only one class or none.")
        classes = np.array([0, 1], answers.dtype)
    return classes, np.where(unmarked, -1, answers == classes[1]).astype(np.int8)
