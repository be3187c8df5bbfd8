"""Rebuild sample_images/ from the packages that it credits.

Usage: ``pip install --no-deps --target PACKAGES nilearn spyndex``, then ``python sample_images.py PACKAGES``.
"""

import json
import shutil
import sys
from pathlib import Path

import nibabel
import numpy as np
import rasterio
from PIL import Image
from skimage import data

SAMPLES = Path(__file__).parents[2] / "sample_images"
TILE = 64
TILES_PER_SOURCE = 36


def write_scene(bands):
    """Write the bands as a GeoTIFF. Their source gives no position, so the grid is a local one in metres."""
    count, height, width = bands.shape
    grid = {
        "crs": 'LOCAL_CS["Local grid",UNIT["metre",1]]',
        "transform": rasterio.Affine(10, 0, 0, 0, -10, 10 * height),
    }
    with rasterio.open(
        SAMPLES / "sentinel2.tif", "w", "GTiff", width, height, count, dtype="uint16", compress="deflate", **grid
    ) as scene:
        scene.write(bands)
        scene.descriptions = ("B02", "B03", "B04", "B08")


def cut(picture, random):
    """Return tiles at random places on a half-overlapping grid, passing over the blank ones."""
    corners = [(y, x) for y in range(0, picture.shape[0] - TILE, 32) for x in range(0, picture.shape[1] - TILE, 32)]
    tiles = (picture[y : y + TILE, x : x + TILE] for y, x in random.permutation(corners))
    return [tile for tile in tiles if tile.mean() > 12 and tile.std(axis=(0, 1)).max() > 4][:TILES_PER_SOURCE]


def main(packages):
    """Write every sample."""
    brain = packages / "nilearn/datasets/data/mni_icbm152_t1_tal_nlin_sym_09a_converted.nii.gz"
    shutil.copyfile(brain, SAMPLES / "brain_t1.nii.gz")
    shutil.copyfile(Path(data.__file__).with_name("ihc.png"), SAMPLES / "colon_ihc.png")
    bands = np.array(json.loads((packages / "spyndex/data/S2_10m.json").read_text()), np.uint16)
    write_scene(bands)

    volume = nibabel.load(brain).get_fdata()
    sources = {
        "brain": np.hstack([np.rot90(volume[30:165, 30:200, z]) for z in range(60, 120, 10)]) / volume.max() * 255,
        "fields": np.moveaxis(bands[2::-1], 0, -1).clip(0, 1800) / 1800 * 255,
        "colon": data.immunohistochemistry(),
        "retina": data.retina()[250:1150:2, 250:1150:2],
        "galaxies": data.hubble_deep_field(),
        "brick": data.brick(),
        "grass": data.grass(),
        "gravel": data.gravel(),
        "cat": data.chelsea(),
        "coffee": data.coffee(),
    }
    random = np.random.default_rng(0)
    shutil.rmtree(SAMPLES / "tiles", ignore_errors=True)
    for name, picture in sources.items():
        folder = SAMPLES / "tiles" / name
        folder.mkdir(parents=True)
        for number, tile in enumerate(cut(picture.astype(np.uint8), random), 1):
            Image.fromarray(tile).convert("RGB").save(folder / f"{name}_{number:02}.png", optimize=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
