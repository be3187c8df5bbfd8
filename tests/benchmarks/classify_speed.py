"""`classify` beside its peers, and on inputs of every kind and size: python classify_speed.py

faiss and antspyx are compared where they are installed. With DATA as an argument, Atropos runs on its brains.
"""

import sys
import time
import tracemalloc
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from measuring import print_table, seconds, side_by_side
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score, silhouette_score

from napari_flock import DCPSO, classify, read_image, synthetic_image
from napari_flock.samples import sample_path


def tiled(image, shape):
    """An image repeated up to a spatial shape."""
    extra = [(0, max(0, size - have)) for size, have in zip(shape, image.shape, strict=False)]
    return np.pad(image, extra + [(0, 0)] * (image.ndim - len(shape)), "wrap")[tuple(map(slice, shape))].copy()


def made(n_classes, shape, n_channels, dtype):
    image, _ = synthetic_image(
        n_classes, shape=tuple(min(size, 512 if len(shape) == 2 else 96) for size in shape), n_channels=n_channels
    )
    return tiled((image.reshape(*image.shape[: len(shape)], -1) * 3).astype(dtype), shape)


def sweep(image, axis):
    """k-means for k = 2..20 on 20,000 pixels, the silhouette on 2,000, and `predict` on all."""
    pixels = np.moveaxis(image, axis, -1).reshape(-1, image.shape[axis])
    sample = pixels[np.random.default_rng(0).integers(len(pixels), size=20_000)].astype(np.float32)
    models = [KMeans(k, n_init=1, random_state=0).fit(sample) for k in range(2, 21)]
    best = max(models, key=lambda model: silhouette_score(sample, model.labels_, sample_size=2000, random_state=0))
    return best.predict(pixels.astype(np.float32, order="C"))


def with_faiss(pixels):
    import faiss

    means = faiss.Kmeans(pixels.shape[1], 8)
    means.train(floats := pixels.astype(np.float32))
    return means.assign(floats)


def megabytes_beyond_labels(image, **options):
    tracemalloc.start()
    labels = classify(image, **options).labels
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return round((peak - labels.nbytes) / 1e6)


def beside_peers():
    real = np.moveaxis(read_image(sample_path("scene")).read()[0], 0, -1)
    real = real[..., np.arange(6) % real.shape[-1]] + np.random.default_rng(0).integers(0, 50, (*real.shape[:2], 6))
    for name, last in {
        "real scene, tiled": tiled(real.astype(np.uint16), (4096, 4096)),
        "8 made classes": made(8, (4096, 4096), 6, np.uint16),
    }.items():
        for layout, image, axis in ("last", last, -1), ("first", np.moveaxis(last, -1, 0).copy(), 0):
            times = side_by_side(
                {
                    "flock": lambda i=image, a=axis: classify(i, channel_axis=a),
                    "sweep": lambda i=image, a=axis: sweep(i, a),
                }
            )
            peers = ["", ""]
            if layout == "last":
                pixels = image.reshape(-1, 6)
                peers[0] = seconds(lambda p=pixels: KMeans(8, random_state=0).fit_predict(p.astype(np.float32)))
                peers[1] = seconds(lambda p=pixels: with_faiss(p)) if find_spec("faiss") else ""
            memory = megabytes_beyond_labels(image, channel_axis=axis)
            yield name, layout, times["flock"], times["sweep"], f"{times['sweep'] / times['flock']:.1f}", *peers, memory


def by_input():
    for shape, n_channels, dtype, options in [
        ((64, 64), 1, "uint8", {}),
        ((2048, 2048), 1, "uint8", {}),
        ((2048, 2048), 3, "float64", {}),
        ((3648, 5472), 3, "uint8", {}),
        ((512, 512), 200, "int16", {}),
        ((256, 256, 256), 1, "float32", {}),
        ((50, 512, 512), 2, "uint16", {"time_axis": 0}),
        ((50, 512, 512), 2, "uint16", {"time_axis": 0, "scaling": "fixed"}),
        ((4096, 4096), 6, "uint16", {}),
        ((12953, 12953), 6, "uint16", {}),
        ((2048, 2048), 3, "uint8", {"min_size": 20}),
        ((2048, 2048), 3, "uint8", {"shading": "on"}),
        *(((512, 512), 3, "uint8", {"optimizer": name}) for name in ("pso", "pso-lbest", "ga", "random")),
        *(((512, 512), 3, "uint8", {"validity": name}) for name in ("turi", "dunn", "s_dbw")),
    ]:
        image = made(5, shape, n_channels, dtype)
        memory = megabytes_beyond_labels(image, channel_axis=-1, **options)
        start = time.perf_counter()
        result = classify(image, channel_axis=-1, **options)
        labelled, table = time.perf_counter() - start, seconds(result.measure)
        slider = seconds(lambda r=result: r.with_model(r.model.with_count(7)))
        described = (
            " × ".join(map(str, image.shape)),
            dtype,
            ", ".join(f"{key}={value}" for key, value in options.items()),
        )
        yield *described, labelled, table, slider, memory


def estimators():
    rows = made(5, (1000, 1000), 6, np.float32).reshape(-1, 6)
    for name, model in {"DCPSO()": DCPSO(), "DCPSO.published()": DCPSO.published()}.items():
        yield name, side_by_side({name: lambda m=model: m.fit(rows)}, 2)[name]


def beside_atropos(folder):
    import ants

    for path in sorted(Path(folder, "pixels").glob("mri_*.npz")):
        case = np.load(path)
        image, valid, truth = case["image"][..., 0].astype(np.float32), case["valid"], case["labels"]
        ours = side_by_side({"flock": lambda i=image, v=valid: classify(i, mask=v)}, 2)["flock"]
        start = time.perf_counter()
        found = ants.atropos(
            ants.from_numpy(image), ants.from_numpy(valid.astype(np.float32)), "kmeans[3]", "[0.2,1x1x1]", "[5,0]"
        )
        theirs = time.perf_counter() - start
        both = classify(image, mask=valid).labels, found["segmentation"].numpy()
        yield (
            path.stem,
            ours,
            theirs,
            f"{theirs / ours:.0f}",
            *(adjusted_rand_score(truth[truth > 0], labels[truth > 0]) for labels in both),
        )


if __name__ == "__main__":
    print_table(
        [
            "4096 × 4096 × 6 uint16",
            "Channels",
            "classify, s",
            "Sweep, s",
            "Ratio",
            "KMeans(8), s",
            "faiss, s",
            "MB beyond labels",
        ],
        beside_peers(),
    )
    print_table(
        ["Shape", "Type", "Settings", "classify, s", "Table, s", "Other count, s", "MB beyond labels"], by_input()
    )
    print_table(["1,000,000 rows of 6", "fit, s"], estimators())
    if len(sys.argv) > 1 and find_spec("ants"):
        print_table(
            ["Brain", "classify, s", "Atropos, s", "Ratio", "ARI", "Atropos's ARI"], beside_atropos(sys.argv[1])
        )
