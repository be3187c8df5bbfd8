"""A generated Sentinel-2 tile from ten band files to a GeoTIFF and its areas, beside rasterio and scikit-learn.

--side N sets the tile's size. --growth adds a scene of ten times the pixels, which needs 8 GB of disk.
"""

import argparse
import math
import tempfile
from pathlib import Path

import numpy as np
import rasterio
from generated import write_scene
from measuring import print_table, run_process
from sklearn.metrics import adjusted_rand_score


def agreement(path, cover):
    """ARI with the generated cover, on every 37th row and column."""
    with rasterio.open(path) as dataset:
        labels = dataset.read(1)[::37, ::37]
    fields = np.arange(len(labels)) * 37 // 40
    return adjusted_rand_score(cover[fields][:, fields][labels > 0], labels[labels > 0])


def rows(work, side, with_peer):
    scene, out = work / f"scene{side}", work / "out.tif"
    cover = write_scene(scene, side)
    files = (
        scene,
        "--exclude",
        next(scene.glob("*cloud.tif")),
        "-o",
        out,
        "--table",
        work / "areas.csv",
        "--overwrite",
    )
    ours, model = ("-m", "napari_flock.cli.main"), work / "model.json"
    commands = {
        "rasterio and scikit-learn, told the count": (Path(__file__).with_name("scene_peer.py"), scene, out, 6),
        "napari-flock classify": (*ours, "classify", *files, "--save-model", model),
        "napari-flock apply": (*ours, "apply", model, *files),
    }
    runs, scores, peer = {name: [] for name in list(commands)[not with_peer :]}, {}, None
    for _ in range(2 if with_peer else 1):  # In turns; the first round also fills the caches.
        for name in runs:
            runs[name].append(run_process(*commands[name]))
            scores[name] = agreement(out, cover)
    for name, results in runs.items():
        seconds, megabytes = min(time for time, _ in results), max(peak for _, peak in results)
        peer = peer or seconds
        ratio = f"{peer / seconds:.2f}" if with_peer else ""
        yield f"{side:,}", name, seconds, ratio, seconds / side**2 * 1e9, round(megabytes), scores[name]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", help="unused: the scene is generated")
    parser.add_argument("--side", type=int, default=10_980)
    parser.add_argument("--growth", action="store_true")
    arguments = parser.parse_args()
    header = ("Side", "Program", "Seconds", "Times as fast", "ns a pixel", "Peak MB", "ARI")
    with tempfile.TemporaryDirectory() as folder:
        print_table(header, rows(Path(folder), arguments.side, True))
        if arguments.growth:
            print_table(header, rows(Path(folder), 2 * round(arguments.side * math.sqrt(10) / 2), False))
