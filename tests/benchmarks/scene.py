"""A Sentinel-2 tile from ten band files to a GeoTIFF and its areas, beside rasterio and scikit-learn.

The deflated tile is generated; --side N sets its size. The JPEG 2000 bands are encoded as Sentinel-2's are, and with
DATA they repeat a real scene. --growth adds a scene of ten times the pixels, which needs 8 GB of disk.
"""

import argparse
import math
import os
import tempfile
from pathlib import Path

import numpy as np
import rasterio
from generated import SENTINEL_BANDS, write_scene
from measuring import print_table, run_process
from sklearn.metrics import adjusted_rand_score

JP2_SIDE = 4096  # Too large to be read into memory at once, as a whole tile is, and a seventh of its time.
ALL_BANDS = ["B01", "B02", "B03", "B04", "B05", "B06", "B07", "B08", "B8A", "B09", "B10", "B11", "B12"]


def agreement(path, cover):
    """ARI with the generated cover, on every 37th row and column."""
    with rasterio.open(path) as dataset:
        labels = dataset.read(1)[::37, ::37]
    fields = np.arange(len(labels)) * 37 // 40
    return adjusted_rand_score(cover[fields][:, fields][labels > 0], labels[labels > 0])


def as_jpeg_2000(scene, real):
    """Turn a scene's bands into lossless JPEG 2000 in tiles of 1,024; with the pixels of ``real``, if it is given."""
    for band, (metres, _) in SENTINEL_BANDS.items():
        path = next(scene.glob(f"*_{band}.tif"))
        with rasterio.open(path) as source:
            pixels, meta = source.read(1), source.meta | {"driver": "JP2OpenJPEG"}
        if real is not None:
            part = real[:: metres // 10, :: metres // 10, ALL_BANDS.index(band)]
            pixels = np.pad(part, (0, len(pixels) - len(part)), "symmetric").astype(np.uint16) * (pixels > 0)
        coding = {"reversible": "yes", "quality": 100, "blockxsize": 1024, "blockysize": 1024, "resolutions": 5}
        with rasterio.open(path.with_suffix(".jp2"), "w", **meta, **coding) as out:
            out.write(pixels, 1)
        path.unlink()


def timed(*arguments):
    """Wall seconds, CPU seconds and peak megabytes of a process."""
    before = sum(os.times()[2:4])
    seconds, megabytes = run_process(*arguments)
    return seconds, sum(os.times()[2:4]) - before, megabytes


def rows(work, side, peer, *, rounds=1, real=None):
    scene, out = work / f"scene{side}", work / "out.tif"
    cover, is_jp2 = write_scene(scene, side), peer == "scene_peer_jp2.py"
    if is_jp2:
        as_jpeg_2000(scene, real)
    cloud = next(scene.glob("*cloud.tif"))
    files = (scene, "--exclude", cloud, "-o", out, "--table", work / "areas.csv", "--overwrite")
    ours, model = ("-m", "napari_flock.cli.main"), work / "model.json"
    commands = {
        "napari-flock classify": (*ours, "classify", *files, "--save-model", model),
        "napari-flock apply": (*ours, "apply", model, *files),
    }
    if peer:
        script = (Path(__file__).with_name(peer), scene, out, 6)
        commands = {"rasterio and scikit-learn, told the count": script, **commands}
    runs, scores, first = {name: [] for name in commands}, {}, None
    for _ in range(rounds):  # In turns; the first round also fills the caches.
        for name, command in commands.items():
            runs[name].append(timed(*command))
            scores[name] = "" if real is not None else agreement(out, cover)
    for name, results in runs.items():
        (seconds, cpu, _), megabytes = np.min(results, axis=0), round(np.max(results, axis=0)[2])
        first = first or seconds
        ratio = f"{first / seconds:.2f}" if peer else ""
        yield f"{side:,}", "JPEG 2000" if is_jp2 else "deflate", name, seconds, ratio, cpu, megabytes, scores[name]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", type=Path)
    parser.add_argument("--side", type=int, default=10_980)
    parser.add_argument("--growth", action="store_true")
    arguments = parser.parse_args()
    real = arguments.data and np.load(arguments.data / "pixels" / "satellite_sen1floods_spainS2.npz")["image"]
    header = ("Side", "Bands", "Program", "Seconds", "Times as fast", "CPU seconds", "Peak MB", "ARI")
    with tempfile.TemporaryDirectory() as deflated, tempfile.TemporaryDirectory() as other:
        print_table(header, rows(Path(deflated), arguments.side, "scene_peer.py", rounds=2))
        print_table(header, rows(Path(other), min(arguments.side, JP2_SIDE), "scene_peer_jp2.py", real=real))
        if arguments.growth:
            print_table(header, rows(Path(other), 2 * round(arguments.side * math.sqrt(10) / 2), None))
