"""The script that a careful user would write: scene_peer.py FOLDER OUT.tif CLASSES.

It fits k-means to a sample, then reads, predicts and writes window by window along the files' own tiles,
leaving out nodata and clouds, and prints the hectares of each class. It does no smoothing.
"""

import sys
from pathlib import Path

import numpy as np
import rasterio
from rasterio.windows import Window
from sklearn.cluster import KMeans

folder, target, classes = Path(sys.argv[1]), sys.argv[2], int(sys.argv[3])


def read(dataset, window):
    step = round(dataset.res[0] / 10)
    own = Window(*(value // step for value in window.flatten()))
    return dataset.read(1, window=own, out_shape=(window.height, window.width))


def pixels(window):
    values = np.stack([read(band, window) for band in bands])
    valid = (values != 0).all(axis=0) & (read(cloud, window) == 0)
    return np.ascontiguousarray(values.reshape(len(bands), -1).compress(valid.ravel(), axis=1).T, np.float32), valid


with rasterio.Env(GDAL_CACHEMAX=256 << 20):
    bands = [rasterio.open(path) for path in sorted(folder.glob("*_B*.tif"))]
    cloud = rasterio.open(next(folder.glob("*_cloud.tif")))
    windows = [window for _, window in bands[0].block_windows(1)]
    sample = np.concatenate([pixels(window)[0][::499] for window in windows[:: max(1, len(windows) // 12)]])
    kmeans = KMeans(classes, n_init=1, random_state=0).fit(sample)
    counts = np.zeros(classes, int)
    with rasterio.open(target, "w", **{**bands[0].profile, "dtype": "uint8", "nodata": 0, "zlevel": 1}) as out:
        for window in windows:
            rows, valid = pixels(window)
            labels = np.zeros(valid.shape, np.uint8)
            if len(rows):
                predicted = kmeans.predict(rows)
                labels[valid] = predicted + 1
                counts += np.bincount(predicted, minlength=classes)
            out.write(labels, 1, window=window)
print(counts / 100)
