"""Scenes and cohorts on disk, with known classes, for tests and benchmarks."""

import nibabel
import numpy as np
import rasterio
from rasterio.windows import Window
from scipy import ndimage

# Reflectance x 10,000 of water, forest, grass, crops, soil and buildings.
SENTINEL_BANDS = {
    "B02": (10, (450, 250, 450, 380, 1100, 1500)),
    "B03": (10, (420, 450, 800, 650, 1500, 1600)),
    "B04": (10, (280, 270, 650, 380, 2000, 1750)),
    "B05": (20, (250, 700, 1300, 1000, 2250, 1850)),
    "B06": (20, (200, 2000, 2500, 3400, 2450, 1950)),
    "B07": (20, (190, 2500, 2900, 4400, 2600, 2050)),
    "B08": (10, (170, 2600, 3100, 4600, 2750, 2100)),
    "B8A": (20, (150, 2750, 3200, 4700, 2850, 2150)),
    "B11": (20, (90, 1200, 2400, 1700, 3700, 2400)),
    "B12": (20, (70, 550, 1400, 750, 3100, 2300)),
}
_TILE = 1024
_FIELD = 40


def write_scene(folder, size, *, bands=tuple(SENTINEL_BANDS), flooded=False, seed=0):
    """Write a square Sentinel-2 scene as tiled, deflated band files, with a nodata corner and a 20 m cloud mask.

    Returns the class of each square field of 40 pixels; 1 is water.
    """
    rng, fields = np.random.default_rng(seed), -(-size // _FIELD)
    cover = np.random.default_rng(0).integers(0, 6, (fields, fields))
    if flooded:
        cover[: fields // 2] = 0
    vigour = rng.normal(1, 0.03, cover.shape)
    clouds = rng.random(cover.shape) < 0.05
    folder.mkdir(parents=True)
    for band in (*bands, "cloud"):
        metres, levels = SENTINEL_BANDS.get(band, (20, None))
        step = metres // 10
        side, noise = size // step, rng.normal(0, 40, (2 * _TILE, 2 * _TILE)).astype(np.int16)
        by_field = clouds if levels is None else np.where(clouds, 8000, 300 + np.take(levels, cover) * vigour)
        by_field = by_field.astype(np.uint8 if levels is None else np.uint16)
        profile = {"dtype": by_field.dtype, "nodata": None if levels is None else 0, "predictor": 2, "zlevel": 1}
        profile |= {"tiled": True, "blockxsize": _TILE, "blockysize": _TILE, "compress": "deflate"}
        place = rasterio.Affine(metres, 0, 399_960, 0, -metres, 5_600_040)
        path = folder / f"T32UMV_{folder.name}_{band}.tif"
        with rasterio.open(path, "w", "GTiff", side, side, 1, "EPSG:32632", place, **profile) as out:
            for top, left in np.ndindex(-(-side // _TILE), -(-side // _TILE)):
                rows, columns = (np.arange(at * _TILE, min((at + 1) * _TILE, side)) for at in (top, left))
                pixels = by_field[rows * step // _FIELD][:, columns * step // _FIELD]
                if levels is not None:
                    y, x = rng.integers(0, _TILE, 2)
                    pixels = (pixels + noise[y : y + len(rows), x : x + len(columns)]).astype(np.uint16)
                    pixels[np.add.outer(rows, columns) * step < size // 4] = 0
                out.write(pixels, 1, window=Window(columns[0], rows[0], len(columns), len(rows)))
    return cover + 1


def write_cohort(folder, count, shape=(36, 40, 32)):
    """Write T1, FLAIR and a brain mask for each subject, from scanners of different gain and stored orientation.

    Returns the true millilitres of fluid, grey and white matter for each subject's name.
    """
    folder.mkdir(parents=True, exist_ok=True)
    radius = np.sqrt(sum(axis**2 for axis in np.meshgrid(*(np.linspace(-1.2, 1.2, n) for n in shape), indexing="ij")))
    affine, volumes = np.diag([*(180 / np.array(shape)), 1]), {}
    for number in range(1, count + 1):
        rng, name = np.random.default_rng(number), f"sub-{number:02}"
        folds = ndimage.zoom(rng.normal(0, 0.07, (8, 8, 8)), np.array(shape) / 8, order=1)
        tissue = np.where(radius < 1, 3 - np.digitize(radius + folds, (rng.uniform(0.62, 0.7), 0.92)), 0)
        volumes[name] = np.bincount(tissue.ravel())[1:] * np.linalg.det(affine) / 1000
        scalp = (radius > 1.05) & (radius < 1.15)
        images = {"mask": (tissue > 0).astype(np.uint8)}
        for contrast, levels in (("T1w", (5, 35, 75, 110)), ("FLAIR", (5, 20, 100, 75))):
            signal = np.take(levels, tissue) + 140 * scalp + 4 * rng.standard_normal(shape, np.float32)
            images[contrast] = (np.abs(signal) * 2 ** rng.uniform(0, 5)).astype(np.int16)
        turn = [[0, 1], [1, 1], [2, 1]] if number % 3 else [[2, -1], [0, -1], [1, 1]]
        for kind, voxels in images.items():
            nibabel.Nifti1Image(voxels, affine).as_reoriented(turn).to_filename(folder / f"{name}_{kind}.nii.gz")
    return volumes
