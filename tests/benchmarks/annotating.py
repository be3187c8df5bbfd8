"""Times of the folder annotator through the panel, the command line and Python.

python annotating.py [DATA_FOLDER] [--million] [--features classic]. It starts Xvfb if need be.

The folders are generated. The large one is made of links to 2,000 cell crops, and each link is given a vector of its
own, mixed from the crops' real ones, since computing a million would take hours. --million adds 1,000,000 images.
"""

import argparse
import json
import os
import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from cell_crops import write_cells
from measuring import print_table, run_process, seconds

N_CROPS = 2000
LABEL = "spots"


def command(*arguments):
    return run_process("-m", "napari_flock.cli.main", *arguments)[0]


def write_photos(folder, count=8):
    from PIL import Image

    folder.mkdir()
    for number in range(count):
        random = np.random.default_rng(number)
        coarse = Image.fromarray(random.integers(256, size=(365, 547, 3), dtype="u1"))
        coarse.resize((5472, 3648), Image.Resampling.BICUBIC).save(folder / f"{number}.jpg", quality=90)


def link_crops(crops, folder, count):
    """Fill the folder with links. A link's name ends in the number of its crop."""
    files = sorted(map(str, crops.glob("*/*.tif")))
    for number in range(count):
        if number % 10_000 == 0:
            (plate := folder / f"plate{number // 10_000:03d}").mkdir(parents=True)
        os.link(files[number % N_CROPS], f"{plate}/A{1 + number % 12:02d}_{number:07d}_{number % N_CROPS}.tif")


def crop_of(path):
    return int(path[path.rindex("_") + 1 : -4])


def seed_index(crops, folder, spotted, n_marks):
    """Give the links their vectors, and mark some: a third yes, as after many pages of suggestions."""
    from napari_flock import Annotator
    from napari_flock.annotation.index.picture_vectors import PictureVectors

    with Annotator(crops) as small:
        small.index()
        source, kind = small.parts.index.source, small.features
        real = source.vectors(np.arange(N_CROPS))[:].astype(np.float32)
    shutil.rmtree(folder / ".napari-flock", ignore_errors=True)
    with Annotator(folder, features=kind) as large:
        catalogue, random = large.catalogue, np.random.default_rng(0)
        large.parts.project.cache.write(f"extractor-{kind}-single", source.extractor.to_bytes())
        store = PictureVectors(catalogue, source.extractor)._store
        numbers = np.array([crop_of(path) for path in catalogue.paths])
        catalogue.digests[:] = random.integers(2, 2**62, len(catalogue))
        for files in np.array_split(catalogue.shuffled, 1 + len(catalogue) // 8192):
            others = real[random.integers(N_CROPS, size=len(files))] - real[random.integers(N_CROPS, size=len(files))]
            store.add(catalogue.digests[files], real[numbers[files]] + 0.25 * others)
        catalogue.save()
        large.index(rescan=False)
        is_yes = np.isin(numbers, spotted)
        yes, no = (
            [catalogue.paths[file] for file in random.choice(np.flatnonzero(chosen), count, replace=False)]
            for chosen, count in ((is_yes, n_marks // 3), (~is_yes, n_marks - n_marks // 3))
        )
        for page in range(n_marks // 50):
            large.mark(LABEL, yes=yes[page :: n_marks // 50], no=no[page :: n_marks // 50])


def in_python(folder, spotted, scratch):
    from napari_flock import Annotator

    def turn():
        yes = [path for path in page if crop_of(path) in spotted]
        annotator.mark(LABEL, yes=yes, no=set(page) - set(yes))
        page[:] = annotator.suggest(LABEL)

    page = []
    with Annotator(folder) as annotator:
        yield "open: scan and load the index", seconds(annotator.index)
        yield "first round", seconds(turn)
        yield "later rounds (median)", statistics.median(seconds(turn) for _ in range(7))
        yield "undo", seconds(annotator.undo)
        yield "label the rest", seconds(lambda: annotator.predict(LABEL))
        yield "a round after that", seconds(turn)
        yield "rates by well", seconds(lambda: annotator.counts(by="{plate}/{well}_*"))
        yield "full export", seconds(lambda: annotator.export_csv(scratch / "full.csv", full=True))


def in_panel(folder, features, spotted):
    """Run in a new process, so that every import is cold. With `spotted`, the folder has marks to go on from."""
    sys.path.insert(0, str(Path(__file__).parents[2] / "docs" / "scripts"))
    import screenshots
    from qtpy.QtCore import QTimer

    viewer = screenshots.napari.Viewer()
    viewer.window.resize(1366, 768)
    screenshots.pause(1)
    start = time.perf_counter()
    _, widget = viewer.window.add_plugin_dock_widget("napari-flock", "Annotate folder")
    times = {"open the panel": time.perf_counter() - start}
    screenshots.pause()
    grid, beats = widget.grid, [time.perf_counter()]
    heart = QTimer(interval=5, timeout=lambda: beats.append(time.perf_counter()))
    heart.start()

    def until_shown(action):
        before, start = grid.page, time.perf_counter()
        action()
        screenshots.wait_until(
            lambda: grid.page is not before and len(grid.page.seen) >= max(1, min(len(grid.page), grid.capacity)),
            timeout=900,
        )
        return time.perf_counter() - start

    def submit():
        screenshots.pause(1)  # The least that a person looks at a page.
        for tile in range(min(len(grid.page), grid.capacity)):
            grid.page.choose([tile], TileChoice(crop_of(grid.page.path(tile)) in spotted))
        return until_shown(widget.submit)

    times["folder to first page on screen"] = until_shown(lambda: widget.open_folder(folder, features=features))
    if spotted:
        from napari_flock.plugin.annotate.state.page import TileChoice

        times["first submit to next page on screen"] = submit()
        screenshots.wait_until(lambda: not widget.session.indexer.busy)
        widget.view.page_size.value = 50
        screenshots.wait_until(lambda: len(grid.page) == 50)
        times["submit to next page on screen (median)"] = statistics.median(submit() for _ in range(7))
        times["list every image"] = until_shown(lambda: widget.workspace.tab_bar.setCurrentIndex(2))
        bar, frames = grid.verticalScrollBar(), []
        for step in range(100):
            bar.setValue(bar.maximum() * step // 100)
            frames.append(seconds(grid.viewport().repaint))
            screenshots.pause(0.01)
        times["slowest frame while scrolling through them"] = max(frames)
    else:
        screenshots.pause(3)
    times["longest stall of the GUI thread"] = float(np.diff(beats).max())
    widget.session.indexer.cancel()
    return times


def panel_rows(name, scratch, *arguments):
    _, peak = run_process(__file__, "--panel", json.dumps([str(scratch / "times.json"), *arguments]))
    yield from ([name, "panel", *item] for item in json.loads((scratch / "times.json").read_text()).items())
    yield [name, "panel", "peak memory with napari, in GB", peak / 1000]


def rows(scratch, features, sizes):
    from napari_flock import Annotator

    crops, photos, few = scratch / "crops", scratch / "photos", scratch / "few"
    positives = write_cells(crops, N_CROPS)
    names = sorted(path.relative_to(crops).as_posix() for path in crops.glob("*/*.tif"))
    spotted = [number for number, name in enumerate(names) if name in positives]
    write_cells(few, 200)
    write_photos(photos)
    command("index", crops, "--features", "classic")
    for name, folder in (("200 crops", few), ("8 photos of 20 megapixels", photos)):
        for state in ("cold", "warm"):
            yield [name, "command line", f"index, {state}", command("index", folder, "--features", features)]
        with Annotator(folder, project=scratch / f"project of {name}", features=features) as annotator:
            yield from ([name, "Python", f"index, {state}", seconds(annotator.index)] for state in ("cold", "warm"))
    shutil.rmtree(photos / ".napari-flock")
    yield from panel_rows("8 photos of 20 megapixels, new", scratch, str(photos), features, [])
    for count, n_marks in sizes:
        folder, name = scratch / str(count), f"{count:,} crops, {n_marks:,} marks"
        link_crops(crops, folder, count)
        yield from panel_rows(f"{count:,} crops, new", scratch, str(folder), features, [])
        seed_index(crops, folder, spotted, n_marks)
        yield from panel_rows(name, scratch, str(folder), "classic", spotted)
        yield from ([name, "Python", *item] for item in in_python(folder, set(spotted), scratch))
        yield [name, "command line", "export", command("export", folder, "-o", scratch / "labels.csv", "--overwrite")]
        other = ("--project", scratch / f"import {count}")
        yield [name, "command line", "import the full export", command("import", folder, scratch / "full.csv", *other)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", help="Not used: the images are generated.")
    parser.add_argument("--features", default="deep", help="For the rows that index.")
    parser.add_argument("--million", action="store_true")
    parser.add_argument("--panel", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if sys.platform == "linux" and not os.environ.get("DISPLAY"):
        os.execvp("xvfb-run", ["xvfb-run", "-a", "-s", "-screen 0 1600x1000x24", sys.executable, *sys.argv])
    if options.panel:
        output, *arguments = json.loads(options.panel)
        Path(output).write_text(json.dumps(in_panel(*arguments)))
    else:
        with tempfile.TemporaryDirectory() as scratch:
            sizes = [(50_000, 1000), (1_000_000, 10_000)][: 1 + options.million]
            print_table(["Folder", "Through", "Step", "Seconds"], rows(Path(scratch), options.features, sizes))
