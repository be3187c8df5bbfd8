import numpy as np
import pandas as pd
import tifffile
from qtpy.QtWidgets import QPushButton

from napari_flock import Settings, find_inputs, read_labels, run_batch
from napari_flock.plugin.annotate.menus.cropping import ReturnedTable
from napari_flock.plugin.annotate.menus.forms import Form
from napari_flock.plugin.qt import dialogs

Y, X = np.indices((40, 70))
CELLS = np.any([np.hypot(Y - 20, X - at) < 8 for at in (15, 29, 55)], axis=0)  # Two of them touch.
FIELD = (20 + 150 * CELLS + np.random.default_rng(0).normal(0, 2, Y.shape)).astype(np.uint8)


def accept(person):
    next(form for form in reversed(person.widget.findChildren(Form)) if form.isVisible()).accept()
    person.wait()


def label_first(person):
    person.name("round")
    person.click(0)
    person.press("Return")
    person.choose(person.widget.export_menu, "A Labels layer")


def test_a_batch_is_cut_and_gives_rates_by_well(newcomer, tmp_path, monkeypatch):
    (tmp_path / "plate").mkdir()
    for name in ("A01_s1", "B01_s1"):
        tifffile.imwrite(tmp_path / "plate" / f"{name}.tif", FIELD + (name < "B"))
    run_batch(find_inputs(tmp_path / "plate"), tmp_path / "out", settings=Settings(n_clusters=2))
    monkeypatch.setattr(dialogs, "ask_folder", lambda *_: tmp_path)
    newcomer.widget.welcome.features.value = "classic"
    newcomer.widget.cropping.ask_and_cut()
    newcomer.widget.findChild(Form).controls[2].value = tmp_path / "out"
    accept(newcomer)
    label_first(newcomer)
    accept(newcomer)
    rates = pd.read_csv(tmp_path / "out" / "rates.csv")
    assert rates[["well", "objects"]].to_numpy().tolist() == [["A01", 3], ["B01", 3]]
    assert rates["yes"].sum() == 1


def test_a_named_class_is_cut_and_comes_back_with_names_and_areas(newcomer, viewer_model, tmp_path, monkeypatch):
    place = {"scale": (2, 2), "units": "um"}
    viewer_model.add_image(FIELD, name="field", **place)
    viewer_model.add_labels(1 + CELLS, features={"index": [1, 2], "name": ["ground", "cells"]}, **place)
    monkeypatch.setattr(dialogs, "ask_folder", lambda *_: tmp_path)
    monkeypatch.setattr(dialogs, "ask_target", lambda *_: tmp_path / "map.ome.tif")
    newcomer.widget.welcome.features.value = "classic"
    newcomer.widget.cropping.ask_and_cut()
    accept(newcomer)
    label_first(newcomer)
    newcomer.widget.findChild(ReturnedTable).findChild(QPushButton).click()
    newcomer.wait()
    saved = read_labels(tmp_path / "map.ome.tif")
    assert saved.names == {1: "round"}
    assert len(pd.read_csv(tmp_path / "map_crops.csv")) == 3
    assert pd.read_csv(tmp_path / "map_areas.csv")["area_µm2"].tolist() == [4 * saved.data.sum()]
