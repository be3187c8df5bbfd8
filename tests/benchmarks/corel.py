"""Figures 4 and 5 of Chiang et al. (2008) on Corel5k's visual words: python corel.py DATA_FOLDER

Figure 4: one example, then ten pages of 100. Figure 5: no feedback; as many no marks as yes, and F1 on an equal number
of held-out images with and without the label. The paper's classifier gets the words as they are, at unit length.
"""

import sys

import numpy as np
from measuring import print_table
from simulating import browse, corel, logistic, ours
from sklearn.metrics import f1_score, roc_auc_score

from napari_flock import HierarchicalClassifier
from napari_flock.ranking.linear import best, some

ROUNDS, PAGE, STARTS, HELD_OUT = 10, 100, 3, 90


def published(features):
    def page(yes, no, n):
        unmarked = np.setdiff1d(np.arange(len(features)), np.append(yes, no))
        used = np.concatenate([yes, no, some(unmarked, 1600)])
        marks = np.repeat([1, 0, -1], [len(yes), len(no), len(used) - len(yes) - len(no)])
        model = HierarchicalClassifier("published").fit(features[used], marks)
        return unmarked[best(model.decision_function(features[unmarked]), n)]

    return page


def recalls(ranking, fits, starts):
    """Recall after each page, averaged over starting examples."""
    runs = [browse(ranking, fits, first, 1 + ROUNDS * PAGE, PAGE) for first in np.flatnonzero(fits)[:starts]]
    return np.mean([np.cumsum(fits[seen])[PAGE::PAGE] for seen in runs], axis=0) / fits.sum()


def figure_4(data):
    rankings = {
        "Default": (ours(data.space), STARTS),
        "Published": (published(data.features), 1),
        "Logistic regression": (logistic(data.features), STARTS),
    }
    curves = {
        name: np.array([recalls(r, fits, n) for fits in data.truth.values()]) for name, (r, n) in rankings.items()
    }
    sizes = np.sum(list(data.truth.values()), axis=1)[:, None]
    curves["Random"] = (1 + (sizes - 1) * PAGE * np.arange(1, ROUNDS + 1) / (len(data.features) - 1)) / sizes
    print_table(
        ["Mean recall after page", *map(str, range(1, ROUNDS + 1))], ((n, *c.mean(axis=0)) for n, c in curves.items())
    )
    last = np.array([curve[:, -1] for curve in curves.values()]).T
    print_table(
        ["Recall after 10 pages", *curves], ((label, *row) for label, row in zip(data.truth, last, strict=True))
    )


def f1(data, scoring, n_yes, n_unmarked):
    scores = []
    for fits in data.truth.values():
        sides = np.flatnonzero(fits), np.flatnonzero(~fits)
        test = np.concatenate([side[-HELD_OUT:] for side in sides])
        marked = np.concatenate([side[:n_yes] for side in sides])
        unmarked = some(np.setdiff1d(np.arange(len(fits)), np.append(test, marked)), n_unmarked)
        marks = np.append(fits[marked], np.full(len(unmarked), -1))
        model = HierarchicalClassifier(scoring).fit(data.features[np.append(marked, unmarked)], marks)
        values = model.decision_function(data.features[test])
        scores.append((f1_score(fits[test], values > 0), roc_auc_score(fits[test], values)))
    return "{:.2f} ({:.2f})".format(*np.mean(scores, axis=0))


def figure_5(data):
    counts = (8, 16, 32, 64, 128)
    print_table(
        ["F1 (AUC) by yes marks", "Unmarked", *map(str, counts)],
        (
            (name, n_unmarked, *(f1(data, scoring, n_yes, n_unmarked) for n_yes in counts))
            for name, scoring in (("Published", "published"), ("Default", "kernel"))
            for n_unmarked in (0, 800, 1600)
        ),
    )


if __name__ == "__main__":
    data = corel(sys.argv[1])
    figure_4(data)
    figure_5(data)
