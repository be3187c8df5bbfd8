"""Screenshots of the Annotate folder panel: on the sample tiles, and on generated cell crops."""

import shutil
import sys
import tempfile
from pathlib import Path

from screenshots import open_viewer, pause, save, wait_until

from napari_flock.plugin.annotate.state.page import TileChoice
from napari_flock.samples import sample_path

sys.path.insert(0, str(Path(__file__).parents[2] / "tests" / "benchmarks"))
from cell_crops import write_cells


def settle(widget):
    """Wait until the page and its thumbnails are there."""
    session = widget.session
    workers = (session.indexer, session.writer, session.tasks, widget.marking.pager, widget.loader, widget.follower)
    for _ in range(2):
        wait_until(lambda: not session.is_starting and not any(worker.busy for worker in workers), 600)
        pause(0.2)


def start(widget, folder, label, example):
    """Open a folder, and give a new label its first example."""
    widget.open_folder(folder, features="classic")
    settle(widget)
    widget.label_bar.add(label)
    settle(widget)
    widget.session.write(lambda annotator: annotator.mark(label, yes=[example]))
    settle(widget)


def tick(widget, fits):
    """Tick the tiles that fit, as a person would."""
    page = widget.grid.page
    page.choose([tile for tile in page.seen if fits(page.path(tile))], TileChoice.YES)
    widget.grid.show_ticks()


def answer(widget, fits):
    """Tick a page and submit it."""
    tick(widget, fits)
    widget.submit()
    settle(widget)


def show_first(widget):
    """Open the first tile in the viewer."""
    widget.grid.opened.emit(int(widget.grid.page.files[0]))
    settle(widget)


def sort_tiles(viewer, widget, folder):
    """Sort one page of the sample tiles, and show the second."""
    widget.open_folder(folder, features="classic")
    settle(widget)
    widget.workspace.tab_bar.setCurrentIndex(4)
    widget.view.page_size.value = 30
    widget.label_bar.add_classes(",".join(sorted(path.name for path in folder.glob("[a-z]*/"))))
    settle(widget)
    board = widget.sort_tab.board
    for path in board.page.files:
        board.page.move([path], path.split("/")[0])
    board.lay_out()
    for _ in range(5):
        if widget.sort_tab.tally.text().startswith("0 sorted"):
            widget.submit()
            settle(widget)
    board.opened.emit(board.page.files[board.chosen[0]])
    settle(widget)
    save(viewer, "annotate-sort.png")
    widget.view.page_size.value = 0
    widget.workspace.tab_bar.setCurrentIndex(0)


with tempfile.TemporaryDirectory() as scratch:
    viewer, widget = open_viewer("Annotate folder")
    tiles = shutil.copytree(sample_path("tiles"), Path(scratch, "tiles"))
    start(widget, tiles, "tissue", f"colon/{min(tiles.glob('colon/*')).name}")
    answer(widget, lambda path: path.startswith("colon"))
    tick(widget, lambda path: path.startswith("colon"))
    show_first(widget)
    save(viewer, "annotate.png")

    sort_tiles(viewer, widget, shutil.copytree(sample_path("tiles"), Path(scratch, "to sort")))

    spotted = write_cells(Path(scratch, "screen"), 1500, rate=0.06)
    start(widget, Path(scratch, "screen"), "spots", min(spotted))
    for _ in range(2):
        answer(widget, spotted.__contains__)
    tick(widget, spotted.__contains__)
    show_first(widget)
    save(viewer, "annotate-cells.png")

    answer(widget, spotted.__contains__)
    widget.workspace.tab_bar.setCurrentIndex(3)
    settle(widget)
    widget.finish_tab.toggle_audit()
    settle(widget)
    while widget.grid.page.mode == "audit":
        answer(widget, spotted.__contains__)
    viewer.theme = "light"
    save(viewer, "annotate-finish.png")
    viewer.close()
