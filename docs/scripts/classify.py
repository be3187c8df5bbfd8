"""Take the screenshots of the widget "Classify pixels (DCPSO)": classify, correct, loop, scene and cohort.png."""

import contextlib
import tempfile
from pathlib import Path

import nibabel
import numpy as np
from PIL import Image, ImageDraw, ImageFont
from screenshots import IMAGES, open_viewer, pause, save, wait_until

from napari_flock.samples import sample_path

TISSUES = ("CSF", "Grey matter", "White matter")
STROKES = {  # Of the sample colon: each from a row and column to another.
    "Gland": [((130, 70), (190, 160)), ((345, 290), (365, 350)), ((230, 15), (290, 80))],
    "Stroma": [((300, 170), (260, 275)), ((300, 470), (380, 440)), ((365, 246), (435, 252))],
    "Lumen": [((310, 10), (380, 22)), ((100, 328), (175, 366))],
}


def finish(widget):
    """Wait for the widget, and stop if it reports an error."""
    wait_until(lambda: not widget.busy)
    wait_until(lambda: not widget.results.count.redrawer.busy)
    if widget.status.is_error:
        raise SystemExit(widget.status.message.text())


def name(widget, names):
    """Name the classes."""
    for label, text in enumerate(names, 1):
        widget.results.rename(label, text)


def brain(viewer, widget):
    """Show the sample brain with its three tissues."""
    viewer.open_sample("napari-flock", "brain")
    widget.classify()
    finish(widget)
    name(widget, TISSUES)
    save(viewer, "classify.png")


def loop(viewer, widget):
    """Show the sample colon's found classes, a few strokes, and the map that they teach."""

    def picture():
        pause()
        return Image.fromarray(viewer.export_figure(flash=False)).convert("RGB").resize((440, 440))

    viewer.open_sample("napari-flock", "microscopy")
    widget.classify()
    finish(widget)
    results, classes = widget.results, widget.results.editor.layer
    found = picture()
    results.go_correcting()
    results.correct.only_painted.click()
    for label, lines in enumerate(STROKES.values(), 1):
        results.brush.paint(label)
        examples = results.teaching.layer
        examples.brush_size = 7
        for ends in lines:
            for point in np.linspace(*ends, 60):
                examples.paint(point, label)
    finish(widget)
    name(widget, STROKES)
    for label, color in enumerate(("#cc2f8f", "#009e73", "#f0e442"), 1):
        results.recolor(label, color)
    save(viewer, "correct.png")
    examples.mode, classes.visible = "pan_zoom", False
    strokes = picture()
    classes.visible, classes.opacity, examples.visible = True, 0.55, False
    titles = ("1. Classify finds classes", "2. Eight strokes say what is meant", "3. The whole map follows")
    sheet = Image.new("RGB", (3 * 448 - 8, 474), "white")
    for at, (part, title) in enumerate(zip((found, strokes, picture()), titles, strict=True)):
        sheet.paste(part, (448 * at, 34))
        ImageDraw.Draw(sheet).text((448 * at + 2, 4), title, "black", ImageFont.load_default(21))
    sheet.quantize(256, kmeans=2).save(IMAGES / "loop.png", optimize=True)
    results.work.save(Path("colon.flock"))  # Or a copy of the strokes would be left among the user's own.
    finish(widget)


def scene(viewer, widget):
    """Show the sample scene, with its classes merged into green and bare land by their vegetation index."""
    viewer.open_sample("napari-flock", "scene")
    widget.classify()
    finish(widget)
    for is_green in (True, False):
        table = widget.session.table
        index = (table["mean_B08"] - table["mean_B04"]) / (table["mean_B08"] + table["mean_B04"])
        labels = table["class"][(index > 0.5) == is_green].tolist()
        widget.results.rename(labels[0], "Vegetation" if is_green else "Bare fields")
        widget.results.recolor(labels[0], "#009e73" if is_green else "#e69f00")
        if len(labels) > 1:
            widget.results.editor.relabel("merge", lambda model, labels=labels: model.merged(labels))
            finish(widget)
    widget.results.count.plots.setCurrentIndex(1)
    widget.results.editor.layer.opacity = 0.45
    save(viewer, "scene.png")


def write_study(folder):
    """Write a stand-in study: the sample brain at other intensity scales, with a made-up second contrast."""
    template = nibabel.load(sample_path("brain")).slicer[::2, ::2, ::2]
    t1, random = template.get_fdata(), np.random.default_rng(0)
    for number, gain in enumerate((1, 3.5, 0.8, 12, 2, 6), 1):
        subject = folder / f"sub-{number:02}" / "anat"
        subject.mkdir(parents=True)
        flair = np.interp(t1, (0, 90, 165, 215), (0, 40, 150, 115))
        volumes = {kind: (v + random.normal(0, 3, v.shape)) * gain for kind, v in (("T1w", t1), ("FLAIR", flair))}
        for kind, volume in {**volumes, "mask": t1 > 0}.items():
            image = nibabel.Nifti1Image(volume.astype(np.int16), template.affine)
            nibabel.save(image, subject / f"sub-{number:02}_{kind}.nii.gz")


def cohort(viewer, widget):
    """Show Run on folder after its first step, with the classes named."""
    write_study(Path("study"))
    dialog = widget.show_folder_dialog()
    dialog.folder.line_edit.value, dialog.output.line_edit.value = "study", "labels"
    dialog.images.value, dialog.contrasts.value, dialog.inside.value = "*_T1w.nii.gz", "*_FLAIR.nii.gz", "*_mask.nii.gz"
    dialog.fit()
    wait_until(lambda: not dialog.worker.busy)
    finish(widget)
    name(widget, TISSUES)
    pause(1)
    save(viewer, "cohort.png", dialog=dialog)


if __name__ == "__main__":
    viewer, widget = open_viewer("Classify pixels (DCPSO)")
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        for show in (brain, loop, scene, cohort):
            widget.results.count.plots.setCurrentIndex(0)
            show(viewer, widget)
            viewer.layers.clear()
            pause()
    viewer.close()
