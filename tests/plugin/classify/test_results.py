from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from qtpy.QtCore import Qt

from napari_flock.pixels.classes.choice import Redraws
from napari_flock.plugin.classify.plots import SignaturePlot, boundaries


def paint(panel, label, place=(10, 5)):
    """Fix one pixel, in the darkest stripe unless told."""
    panel.fix_pixels()
    panel.layer.brush_size = 1
    panel.layer.paint(place, label)


def test_the_plot_marks_the_choice_and_the_verdict_is_shown(classified):
    results, model = classified.results, classified.layer.metadata["model"]
    assert results.count.score_plot.choice.value() == model.chosen_count
    assert results.count.score_plot.ring.getData()[0].tolist() == [3]
    assert results.count.score_plot.curve.getData()[1].tolist() == list(model.scores.values())
    classified.counted()
    assert results.count.verdict.text() == model.verdict
    assert results.count.rival_button.isHidden()
    classified.slide_to(2)
    assert (results.count.score_plot.choice.value(), results.count.score_plot.ring.getData()[0].tolist()) == (
        model.chosen_count,
        [2],
    )


def test_a_close_count_is_one_press_away(classified):
    model = classified.layer.metadata["model"]
    close = replace(model.choice, redraws=Redraws([3] * 6 + [2] * 4))
    classified.widget.apply_model(replace(model, found=replace(model.found, choice=close)))
    classified.wait()
    assert "2 classes won 4 of them" in classified.results.count.verdict.text()
    assert classified.press("Show 2").data.max() == 2
    assert classified.press("Show 3").data.max() == 3


def test_a_change_of_count_is_one_step_to_undo_names_included(classified, stripes):
    classified.rename(1, "<b>water</b>")
    layer = classified.slide_to(2)
    assert (layer.data.max(), layer.metadata["n_clusters"], classified.results.count.count.text()) == (
        2,
        2,
        "2 classes",
    )
    classified.press("Undo")
    np.testing.assert_array_equal(layer.data, stripes()[1])
    assert layer.features["name"][0] == classified.column(1)[0] == "<b>water</b>"
    assert classified.press("Redo").data.max() == 2
    classified.press("Undo")
    classified.press("Undo")
    assert classified.column(1)[0] != "<b>water</b>"
    assert not classified.results.undo_button.isEnabled()


def test_merge_and_split_keep_painted_pixels(classified):
    paint(classified, 3)
    paint(classified, 0, (11, 5))
    classified.select(1, 2)
    layer = classified.press("Merge")
    assert layer.data[10:13, 5].tolist() == [2, 0, 1]
    assert layer.features["pixels"].tolist() == [1918, 961]
    classified.select(1)
    assert classified.press("Split").data[10:13, 5].tolist() == [3, 0, 1]


def test_painting_comes_back_unchanged_from_a_count_that_cannot_hold_it(classified):
    paint(classified, 2)
    paint(classified, 3, (11, 5))
    classified.select(2, 3)
    classified.press("Merge")
    paint(classified, 1, (10, 50))
    layer = classified.press("Undo")
    assert [layer.data[10, 5], layer.data[11, 5], layer.data[10, 50]] == [2, 3, 1]


def test_a_stroke_during_an_edit_is_kept(classified):
    classified.results.count.set_count(2)
    classified.qtbot.waitUntil(lambda: classified.widget.worker.busy)
    paint(classified, 3)
    assert classified.wait().data[10, 5] == 2


def test_painting_and_naparis_undo_update_the_table(classified):
    paint(classified, 3)
    assert classified.counted()["pixels"].tolist() == [959, 960, 961]
    assert classified.column(2) == ["959", "960", "961"]
    classified.layer.undo()
    assert classified.counted()["pixels"].tolist() == [960] * 3


def test_naparis_undo_cannot_bring_back_labels_of_other_classes(classified):
    paint(classified, 1, (10, 50))
    layer = classified.slide_to(2)
    layer.undo()
    assert layer.data.max() == 2


def test_a_painted_class_of_ones_own_is_counted_named_and_kept(classified):
    paint(classified, 4)
    assert classified.counted()["pixels"].tolist() == [959, 960, 960, 1]
    classified.rename(4, "cloud")
    layer = classified.slide_to(2)
    assert (layer.data[10, 5], layer.features["name"].tolist()[-1]) == (3, "cloud")


def test_selecting_rows_picks_classes_out(classified):
    def visible():
        return (classified.layer.colormap.map(np.arange(1, 4, dtype=np.uint8))[:, 3] > 0).tolist()

    classified.select(2)
    assert visible() == [False, True, False]
    classified.select(1, 3)
    assert visible() == [True, False, True]
    classified.qtbot.keyClick(classified.results.table, Qt.Key.Key_Escape)
    assert visible() == [True] * 3


def test_a_colour_reaches_the_layer_and_the_model(classified):
    classified.results.recolor(2, "#ff0000")
    assert classified.layer.get_color(2).tolist() == [1, 0, 0, 1]
    assert classified.layer.metadata["model"].colors[1] == "#ff0000"


def test_the_share_left_out_is_shown_and_one_click_changes_it(panel, stripes):
    image = np.pad(stripes()[0], ((24, 24), (0, 0)))
    panel.viewer.add_image(image)
    panel.widget.inputs.settings["background"].value = "exclude"
    panel.press("Classify")
    assert panel.results.count.left_out.text().startswith("50.0% left out")
    np.testing.assert_array_equal(panel.press("Include surround").data == 1, image == 0)
    assert panel.results.count.left_out.text() == "No pixel is left out."
    np.testing.assert_array_equal(panel.press("Leave out surround").data > 0, image > 0)
    assert len(panel.viewer.layers) == 2


@pytest.mark.parametrize(("n_channels", "title", "n_items"), [(None, "Histogram", 5), (4, "Signatures", 3)])
def test_the_second_plot_suits_the_channels(panel, stripes, n_channels, title, n_items):
    panel.viewer.add_image(stripes(n_channels=n_channels)[0], rgb=False)
    panel.widget.inputs.settings["n_clusters"].value = 3
    panel.press("Classify")
    panel.results.count.plots.setCurrentIndex(1)
    assert panel.results.count.plots.tabText(1) == title
    assert len(panel.results.count.signature_plot.getPlotItem().items) == n_items


def test_boundaries_lie_where_the_commonest_class_changes():
    counts = np.array([[5, 3, 1, 0, 0, 0], [0, 1, 4, 0, 0, 0], [0, 0, 0, 0, 0, 9]])
    assert boundaries(np.arange(7.0), counts) == [2, 4]


def test_deleting_the_result_in_mid_edit_is_safe(classified):
    classified.results.count.set_count(2)
    classified.viewer.layers.pop()
    assert classified.wait() is None
    assert classified.results.isHidden()


def test_a_large_image_shows_its_labels_first_and_counts_them_with_their_painting_later(classified, monkeypatch):
    monkeypatch.setattr("napari_flock.plugin.classify.session._MOST_VALUES_COUNTED_AT_ONCE", 0)
    estimates = []
    classified.results.editor.changed.connect(lambda: estimates.append(classified.layer.metadata["table_is_estimate"]))
    paint(classified, 3)
    classified.select(1, 2)
    classified.press("Merge")
    assert classified.counted()["pixels"].tolist() == [1919, 961]
    assert estimates[-2:] == [True, False]


def test_another_brush_label_shows_all_classes_again(classified):
    classified.select(2)
    classified.layer.selected_label = 4
    paint(classified, 4)
    classified.counted()
    assert (classified.layer.show_selected_label, classified.results.table.selected_classes()) == (False, [])


def test_show_all_still_works_after_a_new_label_has_added_a_row(classified):
    classified.select(2)
    paint(classified, 4)
    classified.counted()
    assert classified.results.table.selected_classes() == [2]
    assert not classified.press("Show all").show_selected_label


@pytest.mark.parametrize(("agrees", "names"), [(True, ["Class 1", "Water"]), (False, ["Class 1", "water", "Water"])])
def test_one_name_for_two_classes_offers_a_merge(classified, monkeypatch, agrees, names):
    monkeypatch.setattr("napari_flock.plugin.classify.results.ask_yes_no", lambda *_: agrees)
    classified.rename(2, "water")
    classified.rename(3, "Water")
    assert classified.wait().features["name"].tolist() == names


def test_band_names_are_thinned_until_they_do_not_overprint(qtbot):
    plot = SignaturePlot()
    qtbot.addWidget(plot)
    plot.resize(360, 100)
    plot.show()
    means = {f"mean_{400 + 10 * band}.25 nm": [band] for band in range(9)}
    plot.show_classes(pd.DataFrame({"class": [1], "color": ["#ff0000"], **means}), None, ())
    qtbot.wait(20)
    (ticks,) = plot.getAxis("bottom")._tickLevels
    gap = (ticks[1][0] - ticks[0][0]) * plot.getViewBox().width() / len(means)
    assert gap > plot.fontMetrics().horizontalAdvance(ticks[0][1])
