"""One round of ranking at default settings, beside logistic regression: python rounds.py DATA_FOLDER

The folders are made from eurosat's features: each row is one tile moved part of the way to another, plus noise. The
marks are a random tenth and then likeliest pages. "Shared" compares the page with the one that scoring every row gives.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from measuring import print_table, seconds, side_by_side
from simulating import labelled_folder, logistic, ours

from napari_flock.ranking.class_ranker import ClassRanker
from napari_flock.ranking.examples import UNKNOWN
from napari_flock.ranking.linear import best
from napari_flock.ranking.ranker import Ranker
from napari_flock.ranking.space import Space

PAGE = 100


def enlarged(tiles, count):
    """Return `count` rows of 256 features, and the tile that each mostly is."""
    rng = np.random.default_rng(0)
    rows, parents = tiles.space.rows, rng.integers(len(tiles.space), size=count)
    features = np.empty((count, rows.shape[1]), np.float32)
    for part in np.array_split(np.arange(count), count // 10_000):
        own, other = rows[parents[part]], rows[rng.integers(len(rows), size=len(part))]
        noise = rng.standard_normal(own.shape, np.float32) * rows.std(axis=0)
        features[part] = own + rng.random((len(part), 1), np.float32) * 0.45 * (other - own) + 0.5 * noise
    return features, parents


def sorting_round(space, kinds, n_marks):
    """Return the time to learn the first rows' classes, and to choose a page."""
    marks = np.full((len(space), kinds.max() + 1), UNKNOWN, np.int8)
    marks[:n_marks] = np.eye(marks.shape[1])[kinds[:n_marks]]
    nothing = np.zeros(len(space), bool)
    return side_by_side({"ours": lambda: ClassRanker(space, marks).page(PAGE, nothing)}, 3)["ours"]


def measure(tiles, count, n_marks):
    features, parents = enlarged(tiles, count)
    built = []
    build = seconds(lambda: built.append(Space.build(features)))
    space = built[0]
    for label in ("Highway", "a hundredth of Highway"):
        fits = tiles.truth["Highway"][parents] & ((parents % 100 == 0) | (label == "Highway"))
        rng = np.random.default_rng(1)
        start = np.unique(np.append(rng.choice(count, n_marks // 10), np.flatnonzero(fits)[:3]))
        seen = start
        while len(seen) < n_marks:
            seen = np.append(
                seen, ours(space)(seen[fits[seen]], seen[~fits[seen]], min(n_marks // 5, n_marks - len(seen)))
            )
        marks = seen[fits[seen]], seen[~fits[seen]]
        times = side_by_side(
            {"ours": lambda m=marks: ours(space)(*m, PAGE), "peer": lambda m=marks: logistic(features)(*m, PAGE)}, 3
        )
        ranker = Ranker(space).fit(*marks)
        exact = ranker.scores()
        exact[seen] = -1
        shared = np.isin(ranker.page(PAGE), best(exact, PAGE)).mean()
        with tempfile.TemporaryDirectory() as scratch:
            space.save(Path(scratch, "space"))
            first = seconds(lambda m=marks: ours(Space.load(Path(scratch, "space")))(*m, PAGE))
        size = f"{space.rows.nbytes / 1e6:.0f}"
        yield f"{count:,}", f"{n_marks:,}", label, times["ours"], times["peer"], shared, first, build, size
    kinds = np.argmax(list(tiles.truth.values()), axis=0)[parents]
    for marked in (200, n_marks):
        yield f"{count:,}", f"{marked:,}", "Sort, ten classes", sorting_round(space, kinds, marked), *[""] * 5


if __name__ == "__main__":
    tiles = labelled_folder(Path(sys.argv[1], "folders", "eurosat"))
    print_table(
        [
            "Images",
            "Marks",
            "Label",
            "Round (s)",
            "Logistic regression (s)",
            "Shared",
            "Load and round (s)",
            "Building the rows (s)",
            "Rows (MB)",
        ],
        (row for size in ((50_000, 1_000), (1_000_000, 10_000)) for row in measure(tiles, *size)),
    )
