"""Agreement of unsupervised classes with ground truth: python pixel_quality.py DATA [METHOD ...]

DATA/pixels holds FAMILY_SOURCE[_ID].npz files with `image` (channels last), `valid` and `labels` (0 = unknown).
The score is the adjusted Rand index (ARI) on labelled pixels, averaged over seeds, then within each source,
then within each family (mri, satellite, microscopy), then over families. Files with the key `needs_examples` have a
truth that no one could guess, such as a lesion, and are passed over. Only `true-k` and `best-k` see the truth.
`flock-unmasked` is the one-click case: the background is zero and no mask is given.
`flock-random` and `flock-kmeans` put random search, and k-means++ starts, in the swarm's place.
"""

import sys
from collections import defaultdict
from pathlib import Path
from unittest import mock

import numpy as np
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.metrics import adjusted_rand_score, silhouette_score
from sklearn.mixture import GaussianMixture

from napari_flock import classify
from napari_flock.clustering.search import Candidate
from napari_flock.pixels.fit import partitions

COUNTS = range(2, 13)
SEEDS = range(3)


def k_means_starts(summary, counts, settings, job):
    points, weights = summary.clean.points, summary.clean.weights
    models = (
        KMeans(k, n_init=1, random_state=settings.random_state).fit(points.T, sample_weight=weights) for k in counts
    )
    return {len(m.cluster_centers_): Candidate(m.cluster_centers_.astype(float), m.inertia_) for m in models}


def label_with_flock(method, case, scored, seed):
    mask = None if method == "flock-unmasked" else case["valid"]
    settings = {"random_state": seed, "optimizer": "random" if method == "flock-random" else "pso"}
    with mock.patch.object(partitions, "search", k_means_starts if method == "flock-kmeans" else partitions.search):
        result = classify(case["image"] * case["valid"][..., None], channel_axis=-1, mask=mask, **settings)
    return np.asarray(result.labels).ravel()[scored]


def label_with_peer(method, case, scored, seed):
    pixels = case["image"].reshape(-1, case["image"].shape[-1]).astype(float)
    sample = pixels[np.random.default_rng(seed).choice(np.flatnonzero(case["valid"]), 8000)]
    targets, truth = pixels[scored], case["labels"].ravel()[scored]
    if sample.shape[1] > 8:
        pca = PCA(8, random_state=seed).fit(sample)
        sample, targets = pca.transform(sample), pca.transform(targets)
    counts = [len(np.unique(truth))] if method == "true-k" else COUNTS
    if method.startswith("gmm"):
        floor = 1e-4 * sample.var(0).mean()
        models = [GaussianMixture(k, reg_covar=floor, max_iter=50, random_state=seed).fit(sample) for k in counts]
    else:
        models = [KMeans(k, n_init=3, random_state=seed).fit(sample) for k in counts]

    def icl(model):
        shares = model.predict_proba(sample)
        return model.bic(sample) - 2 * (shares * np.log(shares + 1e-12)).sum()

    merit = {
        "silhouette": lambda m: silhouette_score(sample, m.labels_, sample_size=2000, random_state=seed),
        "gmm-bic": lambda m: -m.bic(sample),
        "gmm-icl": lambda m: -icl(m),
        "true-k": lambda m: 0,
        "best-k": lambda m: adjusted_rand_score(truth, m.predict(targets)),
    }[method]
    return max(models, key=merit).predict(targets)


def family_means(scores):
    """From a score for each file's stem to the mean of each family, and of the families as `all`."""
    families = defaultdict(lambda: defaultdict(list))
    for stem, value in scores.items():
        family, source = stem.split("_")[:2]
        families[family][source].append(value)
    means = {family: float(np.mean([np.mean(v) for v in sources.values()])) for family, sources in families.items()}
    return means | {"all": float(np.mean(list(means.values())))}


def score(folder, method):
    """Print a row per image; return the family means."""
    scores = {}
    for path in sorted(Path(folder).glob("*.npz")):
        case = dict(np.load(path))
        if "needs_examples" in case:
            continue
        known = np.flatnonzero(case["labels"])
        scored = np.random.default_rng(0).choice(known, min(len(known), 50_000), replace=False)
        label = label_with_flock if method.startswith("flock") else label_with_peer
        runs = [label(method, case, scored, seed) for seed in SEEDS]
        ari = np.mean([adjusted_rand_score(case["labels"].ravel()[scored], run) for run in runs])
        scores[path.stem] = ari
        print(f"  {path.stem:34} ARI {ari:.2f}  classes {[len(np.unique(run)) for run in runs]}", flush=True)
    return family_means(scores)


if __name__ == "__main__":
    for name in sys.argv[2:] or ["flock"]:
        print(name, *(f"{family} {value:.3f}" for family, value in score(Path(sys.argv[1], "pixels"), name).items()))
