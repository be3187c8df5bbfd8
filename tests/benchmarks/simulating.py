"""What the ranking benchmarks share: labelled features, a simulated person, and the rankings to compare."""

import tempfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from folders import read_truth
from sklearn.linear_model import LogisticRegression

from napari_flock.execution import Job, one_blas_thread
from napari_flock.features.extractor import SAMPLE_SIZE, WORKING_SIDE, Extractor
from napari_flock.io.pictures import load_picture
from napari_flock.ranking.linear import best, some, unit
from napari_flock.ranking.ranker import Ranker
from napari_flock.ranking.space import Space

CACHE = Path(tempfile.gettempdir(), "napari-flock-benchmarks")
COREL_LABELS = ["water", "sky", "tree", "people", "grass", "buildings", "mountain", "snow", "flowers", "clouds"]
COREL_LABELS += ["rocks", "stone", "street", "plane", "bear"]


@dataclass
class Labelled:
    name: str
    features: np.ndarray
    blocks: tuple | None
    truth: dict  # label -> mask
    scene: slice | None = None

    @cached_property
    def space(self):
        return Space.build(self.features, self.blocks, scene=self.scene)

    def block(self, number):
        return np.split(self.features, np.cumsum(self.blocks)[:-1], axis=1)[number]

    @property
    def tokens(self):
        """What peers use: the class token and the mean patch token of the last layer."""
        return np.hstack([unit(part.astype(np.float32)) for part in np.split(self.block(0), 3, axis=1)[:2]])


def labelled_folder(folder, kind="deep"):
    """Features of a folder, in random order. They are kept in CACHE, so only the first run takes minutes."""
    table = folder.with_suffix(".csv")
    files, truth = read_truth(folder, table if table.exists() else None)
    files = np.random.default_rng(0).permutation(files).tolist()

    def load(file):
        return load_picture(folder / file, at_least=WORKING_SIDE)

    extractor = Extractor.fit(map(load, files[:SAMPLE_SIZE]), kind)
    path = CACHE / f"{folder.name}-{len(files)}-{extractor.fingerprint}.npy"
    if not path.exists():
        CACHE.mkdir(exist_ok=True)
        with one_blas_thread:
            vectors = list(Job().map(lambda file: extractor.extract(load(file)), files, ""))
        np.save(path, np.array(vectors, np.float16))
    masks = {label: np.isin(files, list(members)) for label, members in sorted(truth.items())}
    return Labelled(folder.name, np.load(path), extractor.blocks, masks, extractor.scene)


def corel(data):
    with np.load(Path(data, "corel5k.npz")) as file:
        words, keywords, blobs = file["words"].tolist(), file["keywords"], file["blobs"]
    order = np.random.default_rng(0).permutation(len(blobs))
    truth = {label: keywords[order, words.index(label)] > 0 for label in COREL_LABELS}
    return Labelled("Corel5k", unit(blobs[order].astype(np.float32)), None, truth)


def ours(space, **parameters):
    """A ranking is a function from the rows marked yes, those marked no and a page's length to that page."""
    ranker = Ranker(space)
    ranker.classifier.set_params(**parameters)
    return lambda yes, no, n: ranker.fit(yes, no).page(n)


def logistic(features):
    """Logistic regression; until there is a no, random images stand in."""

    def page(yes, no, n):
        others = no if len(no) else some(np.setdiff1d(np.arange(len(features)), yes), 100)
        model = LogisticRegression(C=10, class_weight="balanced", max_iter=200)
        with one_blas_thread:
            model.fit(features[np.append(yes, others)], np.arange(len(yes) + len(others)) < len(yes))
        scores = features @ model.coef_[0].astype(np.float32)
        scores[yes] = scores[no] = -np.inf
        return best(scores, n)

    return page


def browse(ranking, fits, first, looks, page=50, answers=None):
    """Return the rows in the order seen, from the examples `first`, when a person gives `answers` or the truth."""
    seen, answers = np.atleast_1d(first), (fits if answers is None else answers).copy()
    answers[seen] = True
    while len(seen) < looks:
        seen = np.append(seen, ranking(seen[answers[seen]], seen[~answers[seen]], min(page, looks - len(seen))))
    return seen


def share_found(ranking, masks, seeds=2, *, looks=None, page=50, wrong=0.0):
    """The measure of folders.py: the share found after as many looks as the label has images."""
    shares = []
    for number, fits in enumerate(masks):
        for seed in range(seeds):
            rng = np.random.default_rng([number, seed])
            first = rng.choice(np.flatnonzero(fits))
            seen = browse(ranking, fits, first, looks or fits.sum(), page, fits ^ (rng.random(len(fits)) < wrong))
            shares.append(fits[seen].sum() / fits.sum())
    return float(np.mean(shares))
