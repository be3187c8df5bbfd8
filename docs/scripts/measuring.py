"""Take the screenshots of the measuring stage: objects.png and change.png."""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
from classify import finish, name
from screenshots import open_viewer, save

from napari_flock import read_image
from napari_flock.plugin.classify.stages import MEASURE, Stages
from napari_flock.plugin.layers.display import image_layers
from napari_flock.samples import sample_path

sys.path.insert(0, str(Path(__file__).parents[2] / "tests" / "benchmarks"))
from cell_crops import cell


def objects(viewer, widget):
    """Show a generated field of cells, some of which touch."""
    random, field = np.random.default_rng(0), np.zeros((3, 400, 400), np.uint16)
    for top, left in np.mgrid[5:340:40, 5:340:40].reshape(2, -1).T + random.integers(-5, 12, (81, 2)):
        if random.random() < 0.75:
            part = field[:, top : top + 48, left : left + 48]
            np.maximum(part, cell(random, random.random() < 0.1), out=part)
    viewer.add_image(np.where(field[0], field[0], 8 * random.poisson(30, field[0].shape)), name="B07_s1")
    viewer.reset_view()
    widget.inputs.settings["n_clusters"].value = 2
    widget.classify()
    finish(widget)
    name(widget, ("Background", "Cells"))
    widget.findChild(Stages).go_to(MEASURE)
    widget.results.measure.count()
    finish(widget)
    save(viewer, "objects.png")


def change(viewer, widget):
    """Compare the sample scene with a copy in which the greenest square is swapped for the barest."""
    june = read_image(sample_path("scene"))
    values, names = np.array(june.read()[0]), june.channel_names
    squares = [
        np.s_[:, y : y + 40, x : x + 40]
        for y in range(0, june.shape[0] - 40, 20)
        for x in range(0, june.shape[1] - 40, 20)
    ]
    squares.sort(key=lambda square: values[square][names.index("B04")].mean())
    values[squares[0]] = values[squares[-1]]
    for date, record in (("june", june), ("july", replace(june, data=values, axes="CYX", levels=(), path=None))):
        for data, options, _ in image_layers(record, date):
            viewer.add_image(data, **options)
        if date == "june":
            widget.classify()
        else:
            widget.apply_model(widget.session.classes.model)
        finish(widget)
        name(widget, ("Vegetation", "Bare fields"))
    widget.findChild(Stages).go_to(MEASURE)
    widget.results.measure.other.setCurrentText("june classes")
    widget.results.measure.change()
    finish(widget)
    save(viewer, "change.png")


if __name__ == "__main__":
    viewer, widget = open_viewer("Classify pixels (DCPSO)")
    objects(viewer, widget)
    viewer.layers.clear()
    viewer.theme = "light"
    change(viewer, widget)
    viewer.close()
