"""How well one model serves ordinary batches, beside what is done image by image.

The data folder holds nuclei/{fields,truth}/*.tif and pixels/*.npz (image, valid, labels).
"""

import argparse
from pathlib import Path

import numpy as np
import tifffile
from measuring import print_table
from scipy import ndimage
from skimage import filters

from napari_flock import PixelModel, classify

SCENES = ("landsat5_amazon", "landsat7_nc_training")
COHORTS = {"T1": ("ibsr*", "brainweb*", "mni*"), "T1 with FLAIR": ("mrbrains*",)}


def dice(found, truths):
    return np.mean(
        [2 * (one & other).sum() / (one.sum() + other.sum()) for one, other in zip(found, truths, strict=True)]
    )


def agreement(found, others):
    return np.mean([(one == other).mean() for one, other in zip(found, others, strict=True)])


def otsu(field):
    blurred = filters.gaussian(field.astype(float), 1)
    return ndimage.binary_fill_holes(blurred > filters.threshold_otsu(blurred))


def nuclei(data):
    files = sorted((data / "nuclei" / "fields").glob("*.tif"))
    fields = [tifffile.imread(file) for file in files]
    truths = [tifffile.imread(data / "nuclei" / "truth" / file.name) > 0 for file in files]
    lit = [field + 40.0 for field in fields]
    depths = [(field, field.astype(np.uint16) * 257, field / 255)[at % 3] for at, field in enumerate(fields)]
    rng = np.random.default_rng(0)
    empty = [rng.normal(level, 0.25 * np.sqrt(level), fields[0].shape).round() for level in (3, 10, 30, 90)]

    def shared(scaling):
        def found(model, images):
            return [model.apply(image).labels == model.n_clusters for image in images]

        model = PixelModel.fit(fields, scaling=scaling)
        mixed = PixelModel.fit(depths, scaling=scaling)
        return found(model, fields), found(model, lit), found(mixed, depths), found(model, empty)

    def alone(method):
        return [[method(image) for image in images] for images in (fields, lit, depths, empty)]

    runs = [
        shared("auto"),
        shared("fixed"),
        alone(lambda image: classify(image, n_clusters=2).labels == 2),
        alone(otsu),
    ]
    yield f"Dice of nuclei, {len(fields)} fields", *(dice(run[0], truths) for run in runs)
    yield "Same label under more background light", *(agreement(run[0], run[1]) for run in runs)
    yield "Same label in a batch of 8-bit, 16-bit and float", *(agreement(run[0], run[2]) for run in runs)
    yield "Nuclei's share of generated empty wells", *(np.mean(run[3]) for run in runs)


def date_labels(first, second, valid):
    """Yield both dates' labels: under one model of both, the same with fixed scaling, and each alone."""
    for scaling in "auto", "fixed":
        model = PixelModel.fit([first, second], masks=[valid, valid], channel_axis=-1, scaling=scaling)
        yield [model.apply(date, channel_axis=-1, mask=valid).labels for date in (first, second)]
    yield [classify(date, channel_axis=-1, mask=valid).labels for date in (first, second)]


def dates(data):
    first, second = (np.load(data / "pixels" / f"satellite_eolearn_scene{number}.npz") for number in (2, 4))
    runs = date_labels(first["image"], second["image"], first["valid"])
    yield "Same class on two real Sentinel-2 dates", *(np.mean(before == after) for before, after in runs), ""
    for name in SCENES:
        case = np.load(data / "pixels" / f"satellite_{name}.npz")
        first, valid = case["image"].astype(float), case["valid"]
        # A third of the ground gets the cover from the other side of the scene. Haze is strongest in the blue.
        changed = (np.arange(len(first)) < len(first) // 3)[:, None] & valid & valid[::-1]
        bands, spread = first.shape[-1], first[valid].std(axis=0)
        second = np.where(changed[..., None], first[::-1], first) * np.linspace(0.7, 0.95, bands)
        second += spread * (np.linspace(2.5, 0.3, bands) + np.random.default_rng(0).normal(0, 0.05, first.shape))
        runs = list(date_labels(first, second, valid))
        yield (
            f"{name}, added haze: unchanged ground keeps its class",
            *(np.mean((before == after)[valid & ~changed]) for before, after in runs),
            "",
        )
        yield (
            f"{name}, added haze: changed ground gets its new class",
            *(np.mean((before[::-1] == after)[changed & (before != before[::-1])]) for before, after in runs),
            "",
        )


def brains(data):
    for contrasts, patterns in COHORTS.items():
        files = [file for pattern in patterns for file in sorted((data / "pixels").glob(f"mri_{pattern}.npz"))]
        cases = [dict(np.load(file)) for file in files]
        images, masks = ([case[key] for case in cases] for key in ("image", "valid"))
        models = [
            PixelModel.fit(images, masks=masks, channel_axis=-1, scaling=scaling) for scaling in ("auto", "fixed")
        ]
        for file, case in zip(files, cases, strict=True):
            options, known = {"channel_axis": -1, "mask": case["valid"]}, case["labels"] > 0
            results = [*(model.apply(case["image"], **options) for model in models), classify(case["image"], **options)]
            right = (np.mean((result.labels == case["labels"])[known]) for result in results)
            yield f"Right tissue, {contrasts}: {file.stem.removeprefix('mri_')}", *right, ""


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    folder = parser.parse_args().data
    rows = (row for part in (nuclei, dates, brains) for row in part(folder))
    print_table(
        ("Measure", "Shared", "Shared, fixed scaling", "--separate", "Otsu"),
        ((name, *(value if value == "" else f"{value:.3f}" for value in values)) for name, *values in rows),
    )
