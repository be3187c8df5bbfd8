"""Fit the score by which `classify` chooses the count: python fit_score.py DATA [--write] [--quick] [--cache FILE]

It learns from the labelled images in DATA/pixels and DATA/nuclei, changed copies of them, and generated images.
It prints how well the score does on each source when it was fitted without that source, and with it; --quick
leaves that out. With --write it replaces the package's weights. --cache keeps the measured terms, which take minutes.
"""

import argparse
import json
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import tifffile
from made_images import KINDS, between, patch
from measuring import print_table
from scipy import ndimage
from scipy.optimize import linear_sum_assignment

from napari_flock import Settings
from napari_flock.execution import Job, one_blas_thread
from napari_flock.io.image.record import as_record
from napari_flock.pixels.classes.choice import CLEAR_LEAD
from napari_flock.pixels.fit.evidence import evidence_for
from napari_flock.pixels.fit.partitions import find_partitions
from napari_flock.pixels.fit.score import MOST_DEVIATIONS, WEIGHTS, score
from napari_flock.pixels.fit.summary import Summary
from napari_flock.pixels.prepare.preparation import prepare
from napari_flock.pixels.prepare.space import fit_space

MADE = {"textbook": 500, "flat": 500, "land": 320, "cells": 260, "brain": 260, "radar": 80, "troubled": 280}
MADE |= {"nothing": 160, "inside": 120}
COPIES_OF_A_SOURCE = 36
NETWORKS, UNITS, STEPS, BATCH = 4, 32, 4000, 48
SHARPNESS = 0.04  # The difference in worth at which one partition is e times as good a choice as another.


def real_images(data):
    """Yield (source, role, image, valid, labels, whether the labels hold every class)."""
    paths = sorted((data / "pixels").glob("*.npz"))
    sources = ["_".join(path.stem.split("_")[:2]) for path in paths]
    for number, (path, source) in enumerate(zip(paths, sources, strict=True)):
        case = dict(np.load(path))
        if "needs_examples" in case:
            continue
        arrays, is_brain = (case["image"], case["valid"].astype(bool), case["labels"]), source.startswith("mri")
        # Brains and fluorescent nuclei have no class beside those that were labelled.
        is_complete = is_brain or "fluo" in path.stem or "nuclei" in path.stem
        yield source, "image", *arrays, is_complete
        image, valid, labels = (array[ndimage.find_objects(arrays[1].astype(int))[0]] for array in arrays)
        for copy in range(COPIES_OF_A_SOURCE // sources.count(source)):
            yield source, "copy", *changed(np.random.default_rng([number, copy]), image, valid, labels), is_complete
        for copy in range(COPIES_OF_A_SOURCE // (3 if is_brain else 12) // sources.count(source)):
            rng = np.random.default_rng([number, copy, 1])
            spoiled, kept, known = (array.copy() for array in changed(rng, image, valid, labels))
            at = patch(rng, kept.shape)
            spoiled[at], known[at] = spoiled.max() + np.ptp(spoiled) * between(rng, 1, 300), known.max() + 1
            yield source, "saturated", spoiled, kept, known, is_complete
        if is_brain:
            # White matter alone: as the source's labels have it, and as a cut of the values leaves it.
            for copy in range(16 // sources.count(source)):
                rng = np.random.default_rng([copy, number])
                white = valid & (image[..., 0] > np.quantile(image[valid, 0], rng.uniform(0.55, 0.7)))
                white = ndimage.binary_erosion(white if copy % 2 else labels == 3, iterations=int(rng.integers(1, 3)))
                whole = (image, white, white * 1)
                if white.sum() > 2000:
                    yield source, "part", *(whole if copy < 4 else changed(rng, *whole)), True
    for number, path in enumerate(sorted((data / "nuclei/fields").glob("*.tif"))):
        image, inside = tifffile.imread(path)[..., None], tifffile.imread(data / "nuclei/truth" / path.name) > 0
        yield "microscopy_dsb", "part", image, np.ones_like(inside), inside + 1, True
        if number % 4 == 0:
            empty = ~ndimage.binary_dilation(inside, iterations=12)
            yield "microscopy_dsb", "part", image, empty, empty * 1, True


def changed(rng, *arrays):
    """A slice or crop of an image, perhaps smaller, with fewer bands, more noise or another gamma."""
    shape = arrays[1].shape
    if len(shape) == 3 and rng.random() < 0.4:
        axis = rng.integers(3)
        sizes = np.moveaxis(arrays[1], axis, 0).sum(axis=(1, 2))
        window = (slice(None),) * axis + (rng.choice(np.flatnonzero(sizes > 0.6 * sizes.max())),)
    else:
        sides = [int(size * min(rng.uniform(0.55, 1.2), 1)) for size in shape]
        starts = [rng.integers(size - side + 1) for size, side in zip(shape, sides, strict=True)]
        window = tuple(slice(start, start + side) for start, side in zip(starts, sides, strict=True))
    image, valid, labels = (array[window] for array in arrays)
    image = image.astype(np.float32)
    if min(valid.shape) >= 120 and rng.random() < 0.35:
        even, odd = (tuple(slice(start, size // 2 * 2, 2) for size in valid.shape) for start in (0, 1))
        image, valid, labels = (image[even] + image[odd]) / 2, valid[even] & valid[odd], labels[even]
    if (count := image.shape[-1]) > 30 or (count > 3 and rng.random() < 0.5):
        image = image[..., np.sort(rng.choice(count, int(between(rng, 3, min(count, 30) + 1)), replace=False))]
    elif count <= 3 and rng.random() < 0.2:
        image = image.mean(axis=-1, keepdims=True) if count == 3 else image[..., :1]
    if rng.random() < 0.4:
        image = image + rng.standard_normal(image.shape, np.float32) * image[valid].std(axis=0) * rng.uniform(
            0.03, 0.25
        )
    if rng.random() < 0.2:
        image = np.sign(image) * np.abs(image) ** rng.uniform(0.75, 1.3)
    return image, valid, labels


def made_images():
    for number, (kind, count) in enumerate(MADE.items()):
        for seed in range(count):
            image, truth = KINDS[kind](np.random.default_rng([number, seed]))
            yield f"made_{kind}", "made", image, truth != 0, truth.clip(0), truth.min() >= 0


def worth(table, is_complete):
    """What the score should be for a (true, found) table of pixel counts, and the table's adjusted Rand index."""
    n_true, n_found = table.shape
    if n_true == 1:  # Little, so that an image is given one class only where it very likely has no more.
        return 0.12 * (n_found == 1), 0.0
    both, true, found, every = ((n * (n - 1.0)).sum() for n in (table, table.sum(1), table.sum(0), table.sum()))
    ari = (both - true * found / every) / ((true + found) / 2 - true * found / every)
    if not is_complete:  # The labels may leave classes out, so a further class costs only a little.
        return ari - 0.012 * max(n_found - max(n_true, 3), 0), ari
    # The index hardly notices a small class; the mean overlap of matched classes does.
    overlap = table / (table.sum(0) + table.sum(1)[:, None] - table)
    matched = overlap[linear_sum_assignment(-overlap)].sum() / max(table.shape) * (n_found > 1)
    return (ari + matched) / 2 * (1 if n_found == n_true else 0.88), ari


def measured(source, role, image, valid, labels, is_complete):
    """The terms, worth and index of each partition; None if too little of the image is labelled."""
    if np.count_nonzero(labels[valid]) < 500:
        return None
    sample = prepare(as_record(image, channel_axis=-1).masked(valid), Settings(), Job()).corrected
    at = tuple(np.rint(((p + 1) * n - 1) / 2).astype(int) for p, n in zip(sample.positions, labels.shape, strict=True))
    known = np.flatnonzero(labels[at])[:6000]
    classes, truth = np.unique(labels[at][known], return_inverse=True)
    if len(known) < 150 or (not is_complete and np.bincount(truth).max() > 0.98 * len(truth)):
        return None
    space = fit_space(sample)
    partitions, points = find_partitions(Summary(sample, space), Settings(), Job()), space.project(sample.denoised)
    results = []
    for partition in partitions:
        found, size = partition.for_pixels().costs(points[:, known]).argmin(axis=0), len(partition)
        results.append(
            worth(np.bincount(truth * size + found, None, len(classes) * size).reshape(-1, size), is_complete)
        )
    rows = np.column_stack([results, [len(partition) for partition in partitions]]).tolist()
    return {
        "source": source,
        "role": role,
        "count": len(classes),
        "is_complete": bool(is_complete),
        "results": rows,
    } | {"terms": {name: values.astype(float).round(4).tolist() for name, values in evidence_for(partitions).items()}}


class Examples:
    """The measured images as arrays of shape (images, partitions), with the terms along a further axis."""

    def __init__(self, cases):
        most = max(len(case["results"]) for case in cases)

        def padded(rows):
            return np.pad(np.array(rows, np.float32), ((0, most - len(rows)), (0, 0)))

        self.names = list(cases[0]["terms"])
        self.terms = np.array([padded(np.transpose([case["terms"][name] for name in self.names])) for case in cases])
        self.worth, self.ari, self.found = np.moveaxis([padded(case["results"]) for case in cases], -1, 0)
        self.exists = self.found > 0
        self.sources, self.roles, self.counts = (
            np.array([c[key] for c in cases]) for key in ("source", "role", "count")
        )
        self.is_made, self.is_complete = self.roles == "made", np.array([case["is_complete"] for case in cases])

    def chances(self, used):
        """Half for generated images; the rest evenly by family, and then by source."""
        sizes = Counter(self.sources[used])
        families = Counter(source.split("_")[0] for source in sizes)
        real = [1 / (3 * families[source.split("_")[0]] * sizes[source]) for source in self.sources[used]]
        chances = np.where(self.is_made[used], 1 / self.is_made[used].sum(), real)
        return chances / chances.sum()

    def scores(self, weights):
        return np.where(
            self.exists, score(dict(zip(self.names, self.terms.T.swapaxes(1, 2), strict=True)), weights), -9
        )


def fitted(examples, used):
    """The mean of a few networks, as one."""
    mean, deviation = (f(examples.terms[used][examples.exists[used]], axis=0) for f in (np.mean, np.std))
    terms = np.clip((examples.terms - mean) / deviation, -MOST_DEVIATIONS, MOST_DEVIATIONS)
    inner, shift, outer, direct, base = zip(
        *(network(examples, terms, used, seed) for seed in range(NETWORKS)), strict=True
    )
    weights = {"mean": mean, "deviation": deviation, "inner": np.hstack(inner), "shift": np.hstack(shift)}
    weights |= {"outer": np.hstack(outer) / NETWORKS, "direct": np.mean(direct, axis=0), "base": np.mean(base)}
    return {"terms": examples.names} | {name: np.round(np.float64(values), 4) for name, values in weights.items()}


def network(examples, terms, used, seed):
    """Adam on three losses: to put the best partition on top, to gain most from the top one, and to match its worth."""
    rng, size = np.random.default_rng(seed), terms.shape[2]
    parts = [
        rng.normal(0, size**-0.5, (size, UNITS)),
        np.zeros(UNITS),
        rng.normal(0, 0.02, UNITS),
        np.zeros(size),
        [0.4],
    ]
    inner, shift, outer, direct, base = parts = [np.array(part, np.float32) for part in parts]
    first, second = ([np.zeros_like(part) for part in parts] for _ in range(2))
    for step, batch in enumerate(rng.choice(np.flatnonzero(used), (STEPS, BATCH), p=examples.chances(used)), 1):
        # The real sources are few. Shaken hard at times, they also teach what to do far from any of them.
        shake = np.where(
            examples.is_made[batch] | (examples.counts[batch] == 1), 0.1, rng.choice([0.1, 0.5, 1.2], BATCH)
        ).astype(np.float32)[:, None, None]
        values = terms[batch] + shake * rng.standard_normal((BATCH, 1, size), np.float32)
        hidden, wanted, exists = np.tanh(values @ inner + shift), examples.worth[batch], examples.exists[batch]
        scores = hidden @ outer + values @ direct + base
        chosen, best = (softmax(np.where(exists, each, -9) / SHARPNESS) for each in (scores, wanted))
        slope = 0.5 * (chosen - best) + 0.1 * chosen * ((chosen * wanted).sum(1, keepdims=True) - wanted) / SHARPNESS
        # Where labels are partial, which partition is best is mostly luck, so the differences are fitted instead.
        few = exists & (examples.found[batch] <= 8)
        few = few / few.sum(axis=1, keepdims=True)
        errors = scores - wanted - ((scores - wanted) * few).sum(axis=1, keepdims=True)
        slope = np.where(examples.is_complete[batch, None], slope, 0.2 * slope + 25 * few * errors)
        slope = ((slope + 3 * (scores - wanted) * exists / exists.shape[1]) / BATCH).astype(np.float32).ravel()
        values, hidden = values.reshape(-1, size), hidden.reshape(-1, UNITS)
        back = slope[:, None] * outer * (1 - hidden**2)
        gradients = values.T @ back, back.sum(0), slope @ hidden, slope @ values, slope.sum()
        rate = 0.01 * min(1, step / 50) * (1 - step / STEPS)
        for at, (part, gradient, pace) in enumerate(zip(parts, gradients, (1, 1, 0.2, 0.1, 0.2), strict=True)):
            first[at], second[at] = 0.9 * first[at] + 0.1 * gradient, 0.99 * second[at] + 0.01 * gradient**2
            part -= rate * pace * first[at] / (np.sqrt(second[at] / (1 - 0.99**step)) + 1e-8)
        for part in (inner, outer, direct):
            part *= 1 - 0.1 * rate
    return parts


def softmax(values):
    powers = np.exp(np.maximum(values - values.max(axis=1, keepdims=True), -60))
    return powers / powers.sum(axis=1, keepdims=True)


def by_family(values, sources):
    families = defaultdict(list)
    for source in np.unique(sources):
        families[source.split("_")[0]].append(values[sources == source].mean())
    means = [float(np.mean(each)) for each in families.values()]
    return [*means, float(np.mean(means))]


def report(examples, weights):
    """Leave out each real source in turn, with a share of the generated images."""
    sources, rows = sorted(set(examples.sources[~examples.is_made])), np.arange(len(examples.sources))
    folds = np.where(examples.is_made, rows % len(sources), np.searchsorted(sources, examples.sources))
    unseen = np.zeros(examples.worth.shape)
    for fold in range(len(sources)):
        unseen[folds == fold] = examples.scores(fitted(examples, folds != fold))[folds == fold]
    ways = {"Source left out": unseen, "Source included": examples.scores(weights), "Best count": examples.ari}
    print_table(
        ["Mean ARI on the sample", "Of", "Microscopy", "MRI", "Satellite", "All"],
        (
            [way, role, *by_family(examples.ari[rows, scores.argmax(1)][of], examples.sources[of])]
            for role in ("image", "copy")
            for of in [examples.roles == role]
            for way, scores in ways.items()
        ),
    )
    is_clear = unseen.max(1) - unseen[:, 0] >= CLEAR_LEAD
    is_right = np.where(is_clear, examples.found[rows, unseen.argmax(1)], 1) == examples.counts
    groups = {f"generated: {kind}": (examples.sources == f"made_{kind}") & examples.is_complete for kind in MADE}
    groups["real brains"] = np.char.startswith(examples.sources, "mri") & np.isin(examples.roles, ["image", "copy"])
    groups["one real material"] = ~examples.is_made & (examples.counts == 1)
    print_table(["Left out", "Images", "True count"], ([n, g.sum(), is_right[g].mean()] for n, g in groups.items()))
    print(f"\nOf the real images with classes, {is_clear[examples.roles == 'image'].mean():.0%} are called clear.")
    errors = (unseen.max(1) - examples.worth[rows, unseen.argmax(1)])[examples.roles == "image"]
    print(f"On real images left out, the top score is off by {np.abs(errors).mean():.2f} (bias {errors.mean():+.2f}).")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--write", action="store_true")
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--cache", type=Path)
    options = parser.parse_args()
    with one_blas_thread:
        if options.cache and options.cache.exists():
            cases = json.loads(options.cache.read_text())
        else:
            cases = [
                case for images in (real_images(options.data), made_images()) for i in images if (case := measured(*i))
            ]
            if options.cache:
                options.cache.write_text(json.dumps(cases))
        examples = Examples(cases)
        weights = fitted(examples, np.ones(len(cases), bool))
        if options.write:
            lines = (f'"{name}": {json.dumps(np.asarray(values).tolist())}' for name, values in weights.items())
            WEIGHTS.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")
        if not options.quick:
            report(examples, weights)
