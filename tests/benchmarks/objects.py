"""How well the nuclei of a plate are found, one by one: python objects.py DATA

DATA/nuclei holds fields/NAME.tif and truth/NAME.tif, in which each nucleus has its own number. `flock` fits one model
to all fields, as a batch does, and takes the objects of its brightest class. The scores are the means over fields of
the Dice of the nuclei's pixels, the F1 of nuclei matched at an intersection over union above 0.5, and the error of
the count. `watershed` is the usual script, field by field: blur, Otsu's threshold, and a watershed on the distance to
the edge. Times are CPU seconds for the plate: `flock` is timed in its steps, of which `objects` does what the script
does after its threshold.
"""

import sys
import time
from pathlib import Path

import numpy as np
import tifffile
from scipy import ndimage
from skimage import feature, filters, segmentation

SECONDS = {}


def timed(step, work):
    start = time.process_time()
    outcome = work()
    SECONDS[step] = time.process_time() - start
    return outcome


def flock(fields):
    from napari_flock import PixelModel

    model = timed("fit", lambda: PixelModel.fit(fields))
    results = timed("apply", lambda: [model.apply(field) for field in fields])
    objects = timed("objects", lambda: [result.objects(model.n_clusters) for result in results])
    timed("table", lambda: [each.table for each in objects])
    return [np.asarray(each.labels) for each in objects]


def watershed(fields):
    def split(field):
        blurred = filters.gaussian(field, 1)
        inside = ndimage.binary_fill_holes(blurred > filters.threshold_otsu(blurred))
        depth = ndimage.gaussian_filter(ndimage.distance_transform_edt(inside), 1.5)
        seeds = np.zeros(field.shape, int)
        peaks = feature.peak_local_max(depth, min_distance=7, labels=inside, exclude_border=False)
        seeds[tuple(peaks.T)] = np.arange(1, len(peaks) + 1)
        return segmentation.watershed(-depth, seeds, mask=inside)

    return timed("script", lambda: [split(field) for field in fields])


def compare(found, truth):
    found, truth = (np.unique(np.append(0, array), return_inverse=True)[1][1:] for array in (found, truth))
    common = np.zeros((found.max() + 1, truth.max() + 1))
    np.add.at(common, (found, truth), 1)
    iou = (common / (common.sum(0) + common.sum(1)[:, None] - common).clip(1))[1:, 1:]
    dice = 2 * common[1:, 1:].sum() / (common[1:].sum() + common[:, 1:].sum())
    return dice, 2 * (iou > 0.5).sum() / sum(iou.shape), abs(iou.shape[0] / iou.shape[1] - 1)


def score(folder, method):
    files = sorted(Path(folder, "fields").glob("*.tif"))
    method([tifffile.imread(files[0])])  # Loads the libraries and kernels.
    found = method([tifffile.imread(file) for file in files])
    rows = [
        compare(labels, tifffile.imread(Path(folder, "truth", file.name)))
        for labels, file in zip(found, files, strict=True)
    ]
    return dict(zip(("dice", "f1", "count_error"), np.mean(rows, axis=0).tolist(), strict=True))


if __name__ == "__main__":
    for method in (flock, watershed):
        print(method.__name__, *(f"{k} {v:.3f}" for k, v in score(Path(sys.argv[1], "nuclei"), method).items()))
    print(*(f"{step} {seconds:.2f} s" for step, seconds in SECONDS.items()), sep=", ")
