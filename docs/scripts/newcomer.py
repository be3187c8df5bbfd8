"""Go from the demo to a taught map and a sorted folder, by the buttons that a newcomer sees, and check both.

Usage: python newcomer.py [FOLDER], which gets a screenshot of each step. It works with any installed napari-flock.
"""

import sys
import tempfile
from pathlib import Path

import napari
import nibabel
import numpy as np
from qtpy.QtWidgets import QAbstractButton, QTabBar
from scipy.ndimage import distance_transform_edt
from screenshots import pause, save, wait_until

from napari_flock import Annotator
from napari_flock.plugin import demo
from napari_flock.plugin.commands import CLASSIFY_WIDGET


def press(panel, text):
    """Click the one button or tab of that text that is in view."""
    pause(0.6)  # Sooner, it would count as a double press.
    for bar in panel.findChildren(QTabBar):
        for at in range(bar.count()):
            if bar.isVisible() and bar.tabText(at) == text:
                return bar.setCurrentIndex(at)
    (button,) = (each for each in panel.findChildren(QAbstractButton) if each.text() == text and each.isVisible())
    wait_until(button.isEnabled)
    return button.click()


def teach(viewer, panel, scratch, show):
    """Classify the brain, and add a class for the fluid in its ventricles by strokes."""

    def finish():
        pause()
        wait_until(lambda: not panel.busy)
        assert not panel.status.is_error, panel.status.message.text()

    press(panel, "Classify")
    finish()
    found = np.array(panel.results.editor.layer.data)
    show("classified")
    press(panel, "Correct")
    press(panel, "New class")
    finish()
    examples = panel.results.teaching.layer
    z = viewer.dims.current_step[0]
    place = np.unravel_index(distance_transform_edt(found[z] == 1).argmax(), found[z].shape)
    examples.brush_size = 5
    examples.paint((z, *place), examples.selected_label)
    finish()
    show("taught")
    press(panel, "Hand on")
    panel.results.outputs.save_labels(scratch / "tissues.nii.gz")
    finish()
    saved, shown = np.asarray(nibabel.load(scratch / "tissues.nii.gz").dataobj), panel.results.editor.layer.data
    changed = shown != found
    assert set(np.unique(shown[changed])) == {4}
    assert (saved == 4).sum() == changed.sum() > 1000
    panel.results.work.save(scratch / "brain.flock")
    finish()
    print(f"One stroke gave a class of {changed.sum():,} voxels.")


def sort(panel, tiles, show):
    """Name the classes of the sample tiles, correct two pages, and label the rest."""

    def settle():
        session = panel.session
        workers = session.indexer, session.writer, session.tasks, panel.marking.pager, panel.loader
        for _ in range(2):
            wait_until(lambda: not session.is_starting and not any(worker.busy for worker in workers), 600)
            pause()

    settle()
    press(panel, "Sort")
    show("sort")
    panel.label_bar.add_classes(",".join(sorted(path.name for path in tiles.glob("[a-z]*/"))))
    for _ in range(2):
        settle()
        board = panel.sort_tab.board
        for path in board.page.files:
            board.page.move([path], path.split("/")[0])
        board.lay_out()
        board.changed.emit()
        while len(board.page.seen) < len(board.page):
            press(panel, "Next screen")
            settle()
        press(panel, "Accept")
    settle()
    press(panel, "Label the rest")
    settle()
    show("sorted")
    with Annotator(tiles) as annotator:
        classes = annotator.predicted_classes()
    right = sum(path.startswith(name) for path, name in classes.items())
    assert panel.sort_tab.tally.text().endswith(" 0 with no class"), panel.sort_tab.tally.text()
    assert right > 0.9 * len(classes) > 0
    print(f"After two pages, {right} of the other {len(classes)} tiles have the right class.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        viewer, scratch = napari.Viewer(), Path(folder)
        demo.fill(viewer, scratch / "tiles")
        viewer.window.resize(1366, 768)

        def show(name):
            """Take a screenshot."""
            save(viewer, Path(*sys.argv[1:2] or [scratch]).resolve() / f"{name}.png")

        teach(viewer, viewer.window.add_plugin_dock_widget("napari-flock", CLASSIFY_WIDGET)[1], scratch, show)
        dock, annotate = viewer.window.add_plugin_dock_widget("napari-flock", "Annotate folder")
        dock.raise_()
        sort(annotate, scratch / "tiles", show)
        viewer.close()
