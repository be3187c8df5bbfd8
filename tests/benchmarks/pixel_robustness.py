"""The default on changed copies of the labelled images, and across seeds: python pixel_robustness.py DATA"""

import sys
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
from measuring import print_table
from scipy import ndimage
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score

from napari_flock import classify


def smooth_field(rng, shape, width):
    field = ndimage.gaussian_filter(rng.standard_normal(shape, np.float32), width)
    return field / field.std()


def variants(family, image, valid, labels, rng):
    """Yield the name, image, mask and truth of each changed copy."""
    grid = np.meshgrid(*(np.linspace(-1, 1, size) for size in valid.shape), indexing="ij", sparse=True)
    bias = sum(rng.normal() * axis + 0.7 * np.sin(2 * axis + rng.uniform(0, 6)) for axis in grid)
    bias = 0.8 + 0.4 * (bias - bias[valid].min()) / np.ptp(bias[valid])
    noise = rng.standard_normal(image.shape, np.float32)
    if family == "mri":
        yield "5% noise", image + 0.05 * image[labels == 3].mean() * noise, valid, labels
        yield "little CSF", image, valid & ((labels != 1) | (smooth_field(rng, valid.shape, 2) > 0.7)), labels
        part = np.s_[:, :, valid.shape[2] // 2]
    else:
        yield "noise of 0.15 SD", image + 0.15 * image[valid].std(axis=0) * noise, valid, labels
        yield "half size", image[::2, ::2], valid[::2, ::2], labels[::2, ::2]
        part = np.s_[valid.shape[0] // 3 :, : 3 * valid.shape[1] // 4]
    yield "one slice" if family == "mri" else "crop", image[part], valid[part], labels[part]
    if family == "satellite":
        yield "four bands", image[..., np.linspace(0, image.shape[-1] - 1, 4).astype(int)], valid, labels
        cover = np.clip(2 * smooth_field(rng, valid.shape, len(valid) / 25) - 2.4, 0, 1)[..., None]
        cloud = 3 * np.quantile(image[valid], 0.99) * (1 + 0.05 * noise[..., :1])
        yield "clouds", image * (1 - cover) + cloud * cover, valid, labels * (cover[..., 0] == 0)
    else:
        yield "40% bias field", image * bias[..., None], valid, labels


def scores(image, valid, labels, rng):
    """The default's ARI and count, and the ARI of k-means told the true count."""
    scored = rng.choice(np.flatnonzero(valid & (labels > 0)), 50_000)
    truth, pixels = labels.ravel()[scored], image.reshape(-1, image.shape[-1])
    result = classify(image, channel_axis=-1, mask=valid)
    means = KMeans(len(np.unique(truth)), n_init=3, random_state=0).fit(
        pixels[rng.choice(np.flatnonzero(valid), 8000)].astype(float)
    )
    found = result.labels.ravel()[scored], means.predict(pixels[scored].astype(float))
    return *(adjusted_rand_score(truth, labels) for labels in found), result.n_clusters


if __name__ == "__main__":
    rng, rows, steady = np.random.default_rng(2027), defaultdict(list), []
    for path in sorted(Path(sys.argv[1], "pixels").glob("*.npz")):
        case, family = np.load(path), path.stem.split("_")[0]
        image, valid, labels = case["image"], case["valid"], case["labels"]
        counts = [
            classify(image, channel_axis=-1, mask=valid, lazy=True, random_state=seed).n_clusters for seed in range(10)
        ]
        steady.append(max(Counter(counts).values()) >= 9)
        print(f"  {path.stem:34} counts by seed {counts}", flush=True)
        for name, *changed in variants(family, image, valid, labels, rng):
            rows[family, name].append(scores(*changed, rng))
    print(f"\nThe count agrees on at least 9 of 10 seeds for {sum(steady)} of {len(steady)} images.")
    print_table(
        ["Family", "Change", "Default", "k-means told the count", "Counts found"],
        ([*key, *np.mean(found, axis=0)[:2], " ".join(str(row[2]) for row in found)] for key, found in rows.items()),
    )
