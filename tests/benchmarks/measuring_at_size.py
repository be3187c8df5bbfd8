"""Objects on generated volumes, and every measurement on a map too large to hold: python measuring_at_size.py

The volumes hold ellipsoids of varied size and brightness that press on each other, blurred and noisy, at 1 and at 3
pixels between slices. `script` is a watershed on the distance with a least distance of the nuclei's true radius.
The large map repeats one tile of touching discs, so its true count is known. Each measurement is also timed from file
to file, on a scene of the usual size and of nine times that: as a new process, and warm in Python.
"""

import resource
import subprocess
import tempfile
import time
from pathlib import Path

import dask.array as da
import numpy as np
import rasterio
from measuring import print_table, run_process, side_by_side
from objects import compare
from scipy import ndimage
from skimage import feature, filters, segmentation

from napari_flock import ImageRecord, assess, change, classify, find_objects, write_polygons
from napari_flock.io.image.geometry import Geometry

RADIUS, SHAPE, TILE, REPEATS = 9, (54, 120, 120), 500, 24
COMMAND = "from napari_flock.cli.main import main; main()"


def nuclei(step, seed):
    rng, centres = np.random.default_rng(seed), []
    for centre in rng.uniform(4, np.array(SHAPE) - 4, (160, 3)):
        if all(np.linalg.norm(centre - other) > 1.7 * RADIUS for other in centres):
            centres.append(centre)
    places = np.moveaxis(np.indices(SHAPE, np.float32)[:, ::step], 0, -1)
    nearest, truth = np.ones(places.shape[:3]), np.zeros(places.shape[:3], int)
    for number, centre in enumerate(centres, 1):
        axes = np.linalg.qr(rng.normal(size=(3, 3)))[0] / (RADIUS * rng.uniform(0.75, 1.3, 3))
        reach = np.linalg.norm((places - centre).astype(np.float32) @ axes.astype(np.float32), axis=-1)
        truth[reach < nearest], nearest = number, np.minimum(reach, nearest)
    image = ndimage.gaussian_filter(np.append(0, rng.uniform(70, 130, len(centres)))[truth], (1.5 / step, 1, 1))
    return rng.poisson(image + 20).astype(np.uint16), truth


def script(image, step):
    blurred = filters.gaussian(image, (1 / step, 1, 1))
    inside = blurred > filters.threshold_otsu(blurred)
    depth = ndimage.gaussian_filter(ndimage.distance_transform_edt(inside, (step, 1, 1)), (1.5 / step, 1.5, 1.5))
    footprint, seeds = np.ones((RADIUS // step | 1, RADIUS, RADIUS)), np.zeros(image.shape, int)
    peaks = feature.peak_local_max(depth, footprint=footprint, labels=inside, exclude_border=False)
    seeds[tuple(peaks.T)] = np.arange(1, len(peaks) + 1)
    return segmentation.watershed(-depth, seeds, mask=inside)


def volumes():
    for step in (1, 3):
        image, truth = nuclei(step, step)
        result = classify(ImageRecord(image, "ZYX", geometry=Geometry((step, 1, 1), "µm")), n_clusters=2)
        for name, labels in (("flock", result.objects(2).labels), ("script", script(image, step))):
            _, f1, error = compare(labels, truth)
            print(f"{truth.max()} nuclei, slices {step} apart, {name}: F1 {f1:.3f}, count error {error:.3f}")


def discs():
    y, x = np.indices((TILE, TILE)) % 50
    return 1 + ((np.hypot(y - 25, x - 17) < 10) | (np.hypot(y - 25, x - 33) < 10)).astype(np.uint8)


def files(folder, repeats):
    side, grid = TILE * repeats, {"crs": "EPSG:32633", "transform": rasterio.Affine(10, 0, 5e5, 0, -10, 5e6)}
    image, before, after = (folder / f"{name}.tif" for name in ("image", "before", "after"))
    noisy = discs() * 80 + np.random.default_rng(0).integers(0, 8, (TILE, TILE), np.uint8)
    for path, tile in ((image, noisy), (before, discs()), (after, discs().T)):
        with rasterio.open(path, "w", "GTiff", side, side, 1, dtype="uint8", tiled=True, **grid) as file:
            file.write(np.tile(tile, (repeats, repeats)), 1)
    labelling = ["classify", image, "--classes", 2, "-o", folder / "classes.tif"]
    jobs = {
        "Objects; the command also classifies": ([*labelling, "--objects", 2], lambda: find_objects(before, 2).table),
        "Polygons; likewise": ([*labelling, "--also", "polygons"], lambda: write_polygons(folder / "a.gpkg", before)),
        "Accuracy": (["assess", before, after, "-o", folder / "report.csv"], lambda: assess(before, after)),
        "Change": (["change", before, after, "-o", folder / "change"], lambda: change(before, after).labels),
    }
    for name, (command, call) in jobs.items():
        warm = side_by_side({name: call}, repeats=1)[name]
        cold, peak = run_process("-c", COMMAND, *command, "--overwrite", stderr=subprocess.DEVNULL)
        yield name, f"{side:,} x {side:,}", cold, round(peak), warm


def large_map():
    tile = discs()
    labels, other = (da.tile(da.from_array(each, TILE), (REPEATS, REPEATS)) for each in (tile, tile.T))
    steps = {
        f"objects (of {200 * REPEATS**2:,})": lambda: len(find_objects(labels, 2).table),
        "assess": lambda: assess(labels, other).overall,
        "change": lambda: change(labels, other).summary(),
    }
    for name, step in steps.items():
        start, outcome = time.process_time(), step()
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
        print(f"{labels.size:,} pixels, {name}: {outcome}; {time.process_time() - start:.1f} s, peak {peak:.2f} GB")


if __name__ == "__main__":
    volumes()
    large_map()
    with tempfile.TemporaryDirectory() as scratch:
        rows = (row for repeats in (2, 6) for row in files(Path(scratch), repeats))
        print_table(["Job", "Pixels", "Command, s", "Its peak, MB", "Warm in Python, s"], rows)
