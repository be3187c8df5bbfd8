"""Make two folders unlike the benchmark ones: python held_out_folders.py SHARE_FOLDER OUT

SHARE_FOLDER is /usr/share with Debian's dataset-fashion-mnist and tuxpaint-stamps-default installed.

- clothes: 1,000 grey Fashion-MNIST pictures (Xiao et al. 2017), a subfolder for each of 10 classes.
- collages: 1,000 pictures of one to three Tux Paint stamps on a piece of a photo, with their labels in
  collages.csv. Colour and texture say little here, and most pictures have several labels.
"""

import gzip
import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps
from skimage import data

THEMES = ["animals/mammals", "animals/birds", "animals/insects", "animals/fish", "food/fruit", "food/vegetables"]
THEMES += ["plants/flowers", "household/tools", "hobbies/music", "vehicles", "symbols/money", "town/roadsigns"]


def clothes(share, out):
    def read(name, offset):
        return np.frombuffer(gzip.decompress((share / "datasets/fashion-mnist" / name).read_bytes()), "u1", -1, offset)

    pictures = read("t10k-images-idx3-ubyte.gz", 16).reshape(-1, 28, 28)
    for number, label in enumerate(read("t10k-labels-idx1-ubyte.gz", 8)[:1000]):
        (out / str(label)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pictures[number]).save(out / str(label) / f"{number:04d}.png")


def collages(share, out):
    rng = np.random.default_rng(0)
    stamps = {theme: sorted((share / "tuxpaint/stamps" / theme).rglob("*.png")) for theme in THEMES}
    photos = [data.grass(), data.gravel(), data.brick(), data.rocket(), data.coffee(), data.hubble_deep_field()]
    (out / "all").mkdir(parents=True, exist_ok=True)
    truth = []
    for number in range(1000):
        photo = Image.fromarray(photos[rng.integers(len(photos))]).convert("RGB")
        left, top = rng.integers(photo.width - 200), rng.integers(photo.height - 200)
        picture = photo.crop((left, top, left + 200, top + 200)).resize((320, 320))
        themes = rng.choice(THEMES, rng.integers(1, 4), replace=False)
        for theme, corner in zip(themes, rng.permutation(4), strict=False):
            stamp = Image.open(stamps[theme][rng.integers(len(stamps[theme]))]).convert("RGBA")
            side = int(rng.integers(120, 200))
            stamp = ImageOps.contain(stamp, (side, side)).rotate(rng.uniform(-25, 25), Image.Resampling.BICUBIC, True)
            x, y = np.array(divmod(corner, 2)) * 130 + 95 + rng.integers(-20, 20, 2)
            picture.paste(stamp, (x - stamp.width // 2, y - stamp.height // 2), stamp)
            truth.append(f"all/{number:04d}.jpg,{theme.split('/')[-1]}\n")
        picture.save(out / "all" / f"{number:04d}.jpg", quality=90)
    out.with_suffix(".csv").write_text("".join(truth))


if __name__ == "__main__":
    for make in (clothes, collages):
        make(Path(sys.argv[1]), Path(sys.argv[2], make.__name__))
