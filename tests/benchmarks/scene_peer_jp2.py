"""scene_peer.py as it is, on a folder of JPEG 2000 bands: it is shown those files, and still writes a GeoTIFF."""

import runpy
from pathlib import Path

import rasterio

glob, open_raster = Path.glob, rasterio.open


def opened(path, mode="r", **profile):
    geotiff = {"driver": "GTiff", "compress": "deflate", "tiled": True} if mode == "w" else {}
    return open_raster(path, mode, **profile | geotiff)


Path.glob = lambda folder, pattern: glob(folder, pattern.replace("_B*.tif", "_B*.jp2"))
rasterio.open = opened
runpy.run_path(Path(__file__).with_name("scene_peer.py"))
