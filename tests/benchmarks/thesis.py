"""The experiments of Omran's chapters 5 and 6, 20 runs each: python thesis.py DATA [RUNS]

Every search has the thesis's settings, and runs on 512 pixels of the image. Cells are mean ± SD [95% interval].
"""

import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from measuring import print_table
from PIL import Image
from scipy import stats
from sklearn.cluster import KMeans

from napari_flock import DCPSO, FixedCountPSO, classify, label_accuracy, synthetic_image

KINDS = ("separated", "overlapping", "mixed")
COUNTS = range(2, 13)
INDICES = ("turi", "dunn", "s_dbw")
OPTIMIZERS = ("pso-lbest", "ga", "random")
SHAPE = (96, 96)


def summary(values, digits=2):
    half = stats.t.ppf(0.975, len(values) - 1) * stats.sem(values)
    mean = np.mean(values)
    return (
        f"{mean:.{digits}f} ± {np.std(values, ddof=1):.{digits}f} [{mean - half:.{digits}f}, {mean + half:.{digits}f}]"
    )


def real_images(folder):
    images = {
        path.stem: np.asarray(Image.open(path).convert("RGB")).reshape(-1, 3)
        for path in sorted(Path(folder, "classic").glob("*.png"))
    }
    for name in ("mri_mni152_t1", "satellite_landsat5_amazon"):
        case = np.load(Path(folder, "pixels", f"{name}.npz"))
        images[name] = case["image"][case["valid"]]
    return {name: np.random.default_rng(0).choice(rows, 512, replace=False) for name, rows in images.items()}


def made(kind, seed):
    """Run `seed`'s image: the runs go through K = 2 to 12 in turn."""
    count = COUNTS[seed % len(COUNTS)]
    return count, *synthetic_image(count, kind=kind, shape=SHAPE, random_state=seed)


def search(rows, validity, optimizer, seed):
    return DCPSO.published(validity=validity, optimizer=optimizer, max_samples=512, random_state=seed).fit(rows)


def on_made(kind, validity, optimizer, seed):
    count, image, truth = made(kind, seed)
    labels = (
        classify(image, random_state=seed).labels
        if validity == "default"
        else search(image.reshape(-1, 1), validity, optimizer, seed).labels_ + 1
    )
    return labels.max() - float(count), 100 * label_accuracy(labels.ravel(), truth.ravel())


def on_real(rows, validity, optimizer, seed):
    model = search(rows, validity, optimizer, seed)
    return model.n_clusters_, min(model.validity_by_count_.values())


def fixed_count(kind, count, seed):
    image, truth = synthetic_image(count, kind=kind, shape=SHAPE, random_state=count)
    models = (
        FixedCountPSO(count, max_samples=512, random_state=seed),
        *(KMeans(count, init=init, n_init=1, random_state=seed) for init in ("random", "k-means++")),
    )
    return [100 * label_accuracy(model.fit_predict(image.reshape(-1, 1)) + 1, truth.ravel()) for model in models]


def main(folder, runs=20):
    with ProcessPoolExecutor() as pool:

        def repeat(function, *arguments):
            return np.array(list(pool.map(partial(function, *arguments), range(int(runs))))).T

        def made_rows():
            for kind in KINDS:
                for method in [
                    *((index, optimizer) for index in INDICES for optimizer in OPTIMIZERS),
                    ("default", "pso"),
                ]:
                    excess, accuracy = repeat(on_made, kind, *method)
                    yield kind, *method, f"{np.sum(excess == 0)}/{runs}", summary(excess, 1), summary(accuracy, 1)

        def real_rows():
            for name, rows in real_images(folder).items():
                for index in INDICES:
                    for optimizer in OPTIMIZERS:
                        counts, values = repeat(on_real, rows, index, optimizer)
                        yield name, index, optimizer, summary(counts, 1), summary(values, 3)

        print_table(["Classes", "Index", "Search", "Count right", "Found less true count", "Accuracy, %"], made_rows())
        print_table(["Image", "Index", "Search", "Count", "Index value"], real_rows())
        print_table(
            ["Classes", "K", "Fixed-count PSO, %", "k-means, random starts, %", "k-means++, %"],
            (
                [kind, count, *(summary(column, 1) for column in repeat(fixed_count, kind, count))]
                for kind in KINDS
                for count in COUNTS[::2]
            ),
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
