"""Generated three-channel 16-bit cell crops, with a phenotype (bright spots in channel 2) whose rate varies by well."""

from pathlib import Path

import numpy as np
import tifffile


def cell(random, spotted, side=48):
    y, x = np.mgrid[:side, :side] - side / 2 + random.normal(0, 1.5, (2, 1, 1))
    turn = random.uniform(0, np.pi)
    u, v = y * np.cos(turn) + x * np.sin(turn), x * np.cos(turn) - y * np.sin(turn)

    def blob(radius):
        squared = (u / random.uniform(0.8, 1.25)) ** 2 + (v / random.uniform(0.8, 1.25)) ** 2
        return np.exp(-((squared / radius**2) ** 2))

    body = blob(random.uniform(13, 18))
    channels = np.array([2500 * body, 900 * body, 7000 * blob(random.uniform(6, 9))])
    channels *= random.lognormal(0, 0.2, (3, 1, 1))
    for spot in random.normal(0, 6, (random.integers(4, 9) if spotted else random.integers(2), 2)):
        channels[1] += 2500 * np.exp(-((y - spot[0]) ** 2 + (x - spot[1]) ** 2) / 3)
    return random.poisson(channels / 8 + 30).astype(np.uint16) * 8


def write_cells(folder, count, *, rate=0.01, n_distinct=2000):
    """Write the crops and return the paths of those with the phenotype. Past `n_distinct`, only the noise is new."""
    random, positives = np.random.default_rng(0), set()
    looks = {True: [], False: []}
    header = None
    for number in range(count):
        well = number % 24
        spotted = random.random() < rate * (0.25 + 1.5 * (well % 6) / 5)
        if len(looks[spotted]) < n_distinct:
            looks[spotted].append(pixels := cell(random, spotted))
        else:
            pixels = looks[spotted][random.integers(n_distinct)] + random.integers(64, size=(3, 48, 48), dtype="u2")
        name = f"plate{1 + number // 24 % 2}/{'ABCD'[well // 6]}{1 + well % 6:02d}_cell{number:07d}.tif"
        path = Path(folder, name)
        if number < 48:
            path.parent.mkdir(parents=True, exist_ok=True)
        if header is None:  # Every file has the same layout, so only the first goes through the slow writer.
            tifffile.imwrite(path, pixels, imagej=True, metadata={"axes": "CYX"})
            header = path.read_bytes().split(pixels.tobytes())
        path.write_bytes(pixels.tobytes().join(header))
        if spotted:
            positives.add(name)
    return positives
