"""The default on changed copies of the images, and whether its firmness is true: python pixel_robustness.py DATA"""

import sys
from collections import defaultdict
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
        part = np.s_[:, :, valid.shape[2] // 2] if valid.ndim == 3 else np.s_[:]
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


def mirrored(array, number):
    """One of the eight ways to lay an image down, by its first two axes."""
    return np.rot90(array if number < 4 else array[::-1], number)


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
    rng, rows, held = np.random.default_rng(2027), defaultdict(list), []
    for path in sorted(Path(sys.argv[1], "pixels").glob("*.npz")):
        case, family = np.load(path), path.stem.split("_")[0]
        if "needs_examples" in case:
            continue
        image, valid, labels = case["image"], case["valid"], case["labels"]
        model = classify(image, channel_axis=-1, mask=valid, lazy=True).model
        # Another sample and another seed each time: mirroring the image moves every pixel that is drawn.
        counts = [
            classify(
                mirrored(image, seed), mask=mirrored(valid, seed), channel_axis=-1, lazy=True, random_state=seed
            ).n_clusters
            for seed in range(1, 7)
        ]
        held.append((model.firmness, counts.count(model.n_clusters) / len(counts)))
        print(f"  {path.stem:34} {model.n_clusters} classes, firmness {model.firmness}, again {counts}", flush=True)
        for name, *changed in variants(family, image, valid, labels, rng):
            rows[family, name].append(scores(*changed, rng))
    firmness, again = np.transpose(held)
    bands = {"1": firmness == 1, "0.7 to 0.9": (firmness < 1) & (firmness > 0.65), "0.6 or less": firmness < 0.65}
    print_table(
        ["Firmness", "Images", "Same count on another sample"],
        ([name, band.sum(), again[band].mean()] for name, band in bands.items() if band.any()),
    )
    print_table(
        ["Family", "Change", "Default", "k-means told the count", "Median count"],
        ([*key, *np.mean(found, axis=0)[:2], int(np.median(found, axis=0)[2])] for key, found in rows.items()),
    )
