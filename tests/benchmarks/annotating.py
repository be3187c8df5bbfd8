"""Times of the folder annotator through the panel, the command line and Python.

python annotating.py [DATA_FOLDER] [--million] [--keep PLACE] [--features classic]. It starts Xvfb if need be.

The folders are generated; see linked_folders.py. --million adds 1,000,000 images, and --keep holds the large folders
for the next run.
"""

import argparse
import json
import os
import shutil
import statistics
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from cell_crops import write_cells
from linked_folders import LABEL, crop_classes, crop_of, linked_folder
from measuring import print_table, run_process, seconds


def command(*arguments):
    return run_process("-m", "napari_flock.cli.main", *arguments)[0]


def write_photos(folder, count=8):
    from PIL import Image

    folder.mkdir()
    for number in range(count):
        random = np.random.default_rng(number)
        coarse = Image.fromarray(random.integers(256, size=(365, 547, 3), dtype="u1"))
        coarse.resize((5472, 3648), Image.Resampling.BICUBIC).save(folder / f"{number}.jpg", quality=90)


def in_python(folder, spotted, scratch):
    from napari_flock import Annotator

    def turn():
        yes = [path for path in page if crop_of(path) in spotted]
        annotator.mark(LABEL, yes=yes, no=set(page) - set(yes))
        page[:] = annotator.suggest(LABEL)

    def sort():
        annotator.assign({path: classes[crop_of(path)] for path in page})
        page[:] = annotator.propose(sorted(set(classes)))

    page, classes = [], crop_classes(folder)
    with Annotator(folder) as annotator:
        yield "open as remembered, to the first page", seconds(lambda: (annotator.scan(remembered=True), turn()))
    with Annotator(folder) as annotator:
        yield "open: scan and load the index", seconds(annotator.index)
        yield "first round", seconds(turn)
        yield "later rounds (median)", statistics.median(seconds(turn) for _ in range(7))
        yield "undo", seconds(annotator.undo)
        yield "label the rest", seconds(lambda: annotator.predict(LABEL))
        yield "a round after that", seconds(turn)
        yield "rates by well", seconds(lambda: annotator.counts(by="{plate}/{well}_*"))
        yield "full export", seconds(lambda: annotator.export_csv(scratch / "full.csv", full=True))
        yield "a round of Sort (median)", statistics.median(seconds(sort) for _ in range(7))
        yield "estimate of mistakes", seconds(annotator.estimate_mistakes)
        yield "label the rest with classes", seconds(annotator.predict_classes)
        yield "a round of Sort after that", seconds(sort)
        yield "save the classes", seconds(lambda: annotator.save_classes(scratch / "cells.flockclasses"))


def in_panel(folder, features, spotted):
    """Run in a new process, so that every import is cold. With `spotted`, the folder has marks to go on from."""
    sys.path.insert(0, str(Path(__file__).parents[2] / "docs" / "scripts"))
    import screenshots
    from qtpy.QtCore import QTimer

    classes = crop_classes(Path(folder)) if spotted else []
    viewer = screenshots.napari.Viewer()
    viewer.window.resize(1366, 768)
    screenshots.pause(1)
    start = time.perf_counter()
    _, widget = viewer.window.add_plugin_dock_widget("napari-flock", "Annotate folder")
    times = {"open the panel": time.perf_counter() - start}
    screenshots.pause(3)  # A folder is being chosen.
    from napari_flock.plugin.annotate.state.page import TileChoice
    from napari_flock.plugin.annotate.views.tile import is_in_view

    grid, board, beats = widget.grid, widget.sort_tab.board, [time.perf_counter()]
    heart = QTimer(interval=5, timeout=lambda: beats.append(time.perf_counter()))
    heart.start()

    def until_shown(action, view=grid):
        def is_shown():
            images = view.page.files if view is board else range(min(len(view.page), grid.capacity))
            in_view = [image for image in images if is_in_view(view.box(image), view.viewport().rect())]
            return view.page is not before and in_view and view.page.seen.issuperset(in_view)

        before, start = view.page, time.perf_counter()
        action()
        screenshots.wait_until(is_shown, timeout=900)
        return time.perf_counter() - start

    def submit():
        screenshots.pause(1)  # The least that a person looks at a page.
        for tile in range(min(len(grid.page), grid.capacity)):
            grid.page.choose([tile], TileChoice(crop_of(grid.page.path(tile)) in spotted))
        return until_shown(widget.submit)

    def accept(wait):
        screenshots.pause(0.5)
        screenshots.wait_until(lambda: not widget.sort_tab.estimator.busy)  # A person takes longer over 50 images.
        for path in board.page.files:
            board.page.move([path], classes[crop_of(path)])
        board.lay_out()
        screenshots.pause(wait)
        board.page.seen.update(board.page.files)
        return until_shown(widget.submit, board)

    times["folder to first page on screen"] = until_shown(lambda: widget.open_folder(folder, features=features))
    if spotted:
        times["first submit to next page on screen"] = submit()
        screenshots.wait_until(lambda: not (widget.session.indexer.busy or widget.session.tasks.busy), 900)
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
        widget.workspace.go_to(widget.sort_tab)
        screenshots.wait_until(lambda: not widget.marking.pager.busy)
        widget.label_bar.add_classes(",".join(sorted(set(classes))))
        screenshots.wait_until(lambda: len(board.page) and not widget.marking.pager.busy)
        for wait in (1, 0.1):
            step = f"Sort: accept, {wait} s after the last move, to next page on screen (median)"
            times[step] = statistics.median(accept(wait) for _ in range(5))
    else:
        screenshots.pause(3)
    times["longest stall of the GUI thread"] = float(np.diff(beats).max())
    widget.session.indexer.cancel()
    return times


def panel_rows(name, scratch, *arguments):
    _, peak = run_process(__file__, "--panel", json.dumps([str(scratch / "times.json"), *arguments]))
    yield from ([name, "panel", *item] for item in json.loads((scratch / "times.json").read_text()).items())
    yield [name, "panel", "peak memory with napari, in GB", peak / 1000]


@contextmanager
def hidden(project):
    """Let a folder be new for a while."""
    shutil.rmtree(aside := project.parents[1] / "project aside", ignore_errors=True)
    project.rename(aside)
    try:
        yield
    finally:
        shutil.rmtree(project, ignore_errors=True)
        aside.rename(project)


def rows(scratch, kept, features, sizes):
    from napari_flock import Annotator

    photos, few = scratch / "photos", scratch / "few"
    write_cells(few, 200)
    write_photos(photos)
    for name, folder in (("200 crops", few), ("8 photos of 20 megapixels", photos)):
        for state in ("cold", "warm"):
            yield [name, "command line", f"index, {state}", command("index", folder, "--features", features)]
        with Annotator(folder, project=scratch / f"project of {name}", features=features) as annotator:
            yield from ([name, "Python", f"index, {state}", seconds(annotator.index)] for state in ("cold", "warm"))
    shutil.rmtree(photos / ".napari-flock")
    yield from panel_rows("8 photos of 20 megapixels, new", scratch, str(photos), features, [])
    for count, n_marks in sizes:
        (folder, spotted), name = (
            linked_folder(kept / str(count), count, n_marks),
            f"{count:,} crops, {n_marks:,} marks",
        )
        with hidden(folder / ".napari-flock"):
            yield from panel_rows(f"{count:,} crops, new", scratch, str(folder), features, [])
        yield [name, "command line", "index, warm", command("index", folder)]
        yield from panel_rows(name, scratch, str(folder), "classic", sorted(spotted))
        linked_folder(kept / str(count), count, n_marks)
        yield from ([name, "Python", *item] for item in in_python(folder, spotted, scratch))
        export = ("export", folder, "--label", LABEL, "-o", scratch / "labels.csv", "--overwrite")
        yield [name, "command line", "export", command(*export)]
        other = ("--project", scratch / f"import {count}")
        yield [name, "command line", "import the full export", command("import", folder, scratch / "full.csv", *other)]
        yield [name, "command line", "apply-classes", command("apply-classes", scratch / "cells.flockclasses", folder)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", help="Not used: the images are generated.")
    parser.add_argument("--features", default="deep", help="For the rows that index.")
    parser.add_argument("--million", action="store_true")
    parser.add_argument("--keep", type=Path)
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
            os.environ["XDG_DATA_HOME"] = scratch  # Where the panel keeps ticks.
            found = rows(Path(scratch), options.keep or Path(scratch), options.features, sizes)
            print_table(["Folder", "Through", "Step", "Seconds"], found)
