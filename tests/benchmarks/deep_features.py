"""Deep features beside `transformers`, in likeness and speed: python deep_features.py DATA_FOLDER [PYTHON]

PYTHON is an interpreter that has torch, transformers and Pillow, if this one does not. The peer is a plain script:
float32, 224 pixels, batches of 8, a JPEG thumbnail of each image. Ours is `Annotator.index` on a new folder. Both have
their model loaded before the clock starts, and may use every core. The cosines compare whole pictures at the same side.
"""

import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

COUNT, COMPARED = 240, 48


def pixels(file, side):
    picture = Image.open(file).convert("RGB").resize((side, side), Image.Resampling.BICUBIC)
    return np.asarray(picture, np.float32).transpose(2, 0, 1) / 255


def peer(folder, out, side):
    import torch
    from transformers import AutoModel

    model = AutoModel.from_pretrained("facebook/dinov2-small").eval()
    mean, spread = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    files = sorted(Path(folder).glob("*.*g"))

    def features(files, side):
        with torch.inference_mode():
            tokens = model((torch.from_numpy(np.stack([pixels(file, side) for file in files])) - mean) / spread)[0]
        return torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], 1).numpy()

    compared = np.vstack([features(files[start : start + 8], int(side)) for start in range(0, COMPARED, 8)])
    began = time.perf_counter(), time.process_time()
    for start in range(0, len(files), 8):
        features(files[start : start + 8], 224)
        for file in files[start : start + 8]:
            with Image.open(file) as picture:
                picture.thumbnail((160, 160))
                picture.save(Path(out, f"{file.stem}.jpg"))
    np.savez(
        Path(out, "peer.npz"), compared=compared, times=[time.perf_counter() - began[0], time.process_time() - began[1]]
    )


def compare(source, python):
    from napari_flock import Annotator
    from napari_flock.features.extractor import Extractor
    from napari_flock.io.pictures import load_picture

    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as out:
        for number, file in enumerate(np.random.default_rng(0).permutation(sorted(source.rglob("*.jp*g")))[:COUNT]):
            shutil.copyfile(file, Path(folder, f"{number:04d}.jpg"))
        pictures = [load_picture(file) for file in sorted(Path(folder).iterdir())[:COMPARED]]
        extractor = replace(Extractor.fit(pictures), focused=False)
        vectors = np.array([extractor.extract(picture)[:768] for picture in pictures])
        subprocess.run([python, __file__, "--peer", folder, out, str(extractor.network_side)], check=True)
        with np.load(Path(out, "peer.npz")) as file:
            theirs, (wall, cpu) = file["compared"], file["times"]
        began = time.perf_counter(), time.process_time()
        with Annotator(folder, project=Path(out, "project")) as annotator:
            annotator.index()
        own_wall, own_cpu = time.perf_counter() - began[0], time.process_time() - began[1]
    cosines = (vectors * theirs).sum(axis=1) / np.linalg.norm(vectors, axis=1) / np.linalg.norm(theirs, axis=1)
    rates = f"{COUNT / own_wall:.1f}", f"{COUNT / wall:.1f}"
    return (
        source.name,
        extractor.network_side,
        float(cosines.min()),
        float(cosines.mean()),
        *rates,
        wall / own_wall,
        cpu / own_cpu,
    )


if __name__ == "__main__":
    if sys.argv[1] == "--peer":
        peer(*sys.argv[2:])
    else:
        from measuring import print_table

        print_table(
            [
                "Folder",
                "Side",
                "Least cosine",
                "Mean cosine",
                "Images/s",
                "transformers",
                "Speed ratio",
                "CPU-time ratio",
            ],
            (
                compare(Path(sys.argv[1], "folders", name), [*sys.argv, sys.executable][2])
                for name in ("eurosat", "blood_cells", "photos")
            ),
        )
