"""Kill a process that marks or sorts, and indexes, at random moments: python killing.py [DATA_FOLDER] [--kills N]

After each kill the project must open, pass SQLite's integrity check, and hold every acknowledged action. The one
action that was under way may be there or not, but only whole.
"""

import argparse
import os
import random
import shutil
import signal
import sqlite3
import tempfile
import threading
import time
from contextlib import closing
from pathlib import Path

import numpy as np
from measuring import print_table
from PIL import Image

from napari_flock import Annotator

KILLS_PER_PROJECT = 20


def actions(seed, paths):
    """Yield pages of answers, and now and then None for an undo of the page before."""
    draw = random.Random(seed)
    while True:
        yield {path: draw.random() < 0.5 for path in draw.sample(paths, draw.randint(1, len(paths)))}
        if draw.random() < 0.25:
            yield None


def sorts(seed):
    """Every other project is sorted into two classes."""
    return seed // KILLS_PER_PROJECT % 2


def work(folder, seed, pipe):
    annotator = Annotator(folder, features="classic")
    paths = annotator.paths
    if seed % 2:
        threading.Thread(target=annotator.index, kwargs={"rescan": False}).start()
    for page in actions(seed, paths):
        if page is None:
            annotator.undo()
        elif sorts(seed):
            annotator.assign({path: "x" if yes else "y" for path, yes in page.items()})
        else:
            annotator.mark("x", yes=[p for p in page if page[p]], no=[p for p in page if not page[p]])
        os.write(pipe, b".")


def survives(folder, seed, paths, marks):
    """Return the marks after one kill, the number acknowledged, and whether a write was cut short."""
    reading, writing = os.pipe()
    if not (child := os.fork()):
        try:
            work(folder, seed, writing)
        finally:
            os._exit(1)
    os.close(writing)
    with os.fdopen(reading, "rb", 0) as pipe:
        acknowledged = len(pipe.read(1)) if seed % 5 else 0  # Every fifth is killed while it starts.
        time.sleep(random.Random(seed).uniform(0, 0.25 if seed % 5 else 0.03))
        os.kill(child, signal.SIGKILL)
        assert os.WIFSIGNALED(os.waitpid(child, 0)[1]), "The process failed before it was killed."
        acknowledged += len(pipe.read())
    torn = (folder / ".napari-flock/marks.sqlite-journal").exists()
    states = [marks]
    for _, page in zip(range(acknowledged + 1), actions(seed, paths), strict=False):
        states.append(states[-2] if page is None else states[-1] | page)
    with Annotator(folder) as annotator:
        marks = annotator.marks("x")
        assert not sorts(seed) or annotator.marks("y") == {path: not yes for path, yes in marks.items()}
    assert marks in states[-2:], f"Kill {seed} lost an acknowledged action."
    with closing(sqlite3.connect(folder / ".napari-flock/marks.sqlite")) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    return marks, acknowledged, torn


def main(kills):
    with tempfile.TemporaryDirectory() as scratch:
        folder, paths = Path(scratch), [f"{number:02d}.png" for number in range(12)]
        for number, path in enumerate(paths):
            Image.fromarray(np.random.default_rng(number).integers(256, size=(16, 16), dtype="u1")).save(folder / path)
        with Annotator(folder, features="classic") as annotator:
            annotator.index()  # Compiles once, for every process that follows.
        marks, acknowledged, torn = {}, 0, 0
        for seed in range(kills):
            if seed % KILLS_PER_PROJECT == 0:  # Creating a project is among the things that get killed.
                shutil.rmtree(folder / ".napari-flock")
                marks = {}
            elif seed % 4 == 1:
                shutil.rmtree(folder / ".napari-flock/cache-1", ignore_errors=True)
            marks, count, was_torn = survives(folder, seed, paths, marks)
            acknowledged, torn = acknowledged + count, torn + was_torn
            if seed % 4 == 3:
                with Annotator(folder, features="classic") as annotator:
                    annotator.index()
                    assert annotator.n_indexed == len(paths)
    header = ["Kills", "Of them in the middle of a write", "Acknowledged actions", "Lost", "Damaged projects"]
    print_table(header, [[kills, torn, acknowledged, 0, 0]])  # Any loss or damage has stopped the run by now.


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", help="Not used: the images are generated.")
    parser.add_argument("--kills", type=int, default=200)
    main(parser.parse_args().kills)
