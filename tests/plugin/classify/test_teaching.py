import numpy as np
import pytest
import tifffile

from napari_flock import classify
from napari_flock.plugin.classify.session import LayerSession


@pytest.fixture
def spotted(stripes):
    """Make the stripes with two spots in the first, of a value near its own."""

    def make(seed=0):
        image, truth = stripes(seed=seed)
        for rows in (slice(6, 14), slice(32, 40)):
            image[rows, 6:14] += 25
            truth[rows, 6:14] = 4
        return image, truth

    return make


@pytest.fixture
def found(panel, spotted):
    panel.viewer.add_image(spotted()[0], name="spots")
    panel.widget.inputs.settings["n_clusters"].value = 3
    panel.press("Classify")
    return panel


def agreement(layer, truth):
    return np.mean(layer.data == truth)


def test_one_stroke_adds_a_class_wherever_it_occurs_and_is_undone_like_any_edit(found, spotted, stripes):
    found.press("New class")
    assert (found.examples.selected_label, found.examples.mode) == (4, "paint")
    found.examples.paint((10, 10), 4)
    layer = found.wait()
    assert layer.data[36, 10] == 4
    assert agreement(layer, spotted()[1]) > 0.97
    assert layer.features["index"].tolist() == [1, 2, 3, 4]
    assert found.widget.stages.current == "Correct"
    np.testing.assert_array_equal(found.press("Undo").data, stripes()[1])
    assert not found.examples.data.any()
    assert found.press("Redo").data[36, 10] == found.examples.data[10, 10] == 4


def test_a_stroke_on_the_map_itself_is_an_example_that_can_be_erased(found, stripes):
    found.layer.brush_size = 4
    found.layer.paint((10, 10), 4)
    assert found.wait().data[36, 10] == found.examples.data[10, 10] == 4
    found.examples.brush_size = 20
    found.examples.paint((10, 10), 0)
    np.testing.assert_array_equal(found.wait().data, stripes()[1])


def test_naparis_own_brush_and_undo_act_on_the_examples(found, stripes):
    found.layer.selected_label, found.layer.mode = 4, "paint"
    found.qtbot.waitUntil(lambda: found.examples is not None)
    assert (found.viewer.layers.selection.active, found.examples.selected_label) == (found.examples, 4)
    found.stroke(4, (10, 10))
    found.examples.undo()
    np.testing.assert_array_equal(found.wait().data, stripes()[1])


def test_a_fix_changes_only_its_own_pixels_and_outlasts_teaching(found):
    found.fix_pixels()
    found.results.brush.paint(3)
    found.layer.brush_size = 1
    found.layer.paint((24, 3), 3)
    assert found.counted()["pixels"].tolist() == [959, 960, 961]
    found.results.correct.mode.setCurrentIndex(0)
    assert found.stroke(4, (10, 10)).data[24, 3] == 3


def test_strokes_alone_give_exactly_the_painted_classes(panel, stripes):
    image, truth = stripes()
    panel.viewer.add_image(image)
    layer = panel.press("Start from strokes instead")
    panel.stroke(1, (24, 30))
    assert (layer.visible, panel.column(1)) == (False, [])
    assert "New class" in panel.results.correct.hint.text()
    panel.press("New class")
    assert panel.examples.selected_label == 2
    panel.examples.paint((24, 8), 2)
    panel.stroke(2, (24, 52))
    assert layer.visible
    assert layer.features["index"].tolist() == [1, 2]
    assert agreement(layer, np.where(truth == 2, 1, 2)) > 0.9
    assert agreement(layer, classify(image, examples=panel.examples.data).labels) > 0.98


def test_the_found_classes_can_be_dropped_and_brought_back(found):
    found.stroke(4, (10, 10))
    found.stroke(1, (24, 10))
    found.results.correct.only_painted.click()
    assert found.wait().features["index"].tolist() == [1, 4]
    assert found.press("Undo").features["index"].tolist() == [1, 2, 3, 4]
    assert not found.results.correct.only_painted.isChecked()


def test_a_stroke_under_the_mask_gets_an_error_and_stays_until_it_is_undone(panel, stripes):
    image, truth = stripes()
    panel.viewer.add_image(image)
    panel.widget.inputs.masks.add(panel.viewer.add_labels((truth > 1).astype(np.uint8)).unique_id)
    panel.press("Classify")
    panel.stroke(5, (10, 5), error=True)
    assert "under the mask" in panel.message
    assert panel.examples.data[10, 5] == 5
    assert "not been learnt" in panel.results.correct.hint.text()
    panel.results.undo_button.click()
    assert not panel.examples.data.any()


def test_a_label_file_brings_its_own_codes_and_names(found, tmp_path):
    examples = np.zeros((48, 60), np.uint16)
    examples[20:26, 3:9], examples[20:26, 27:33], examples[20:26, 47:53] = 111, 311, 512
    tifffile.imwrite(tmp_path / "cover.tif", examples)
    (tmp_path / "cover.tsv").write_text(
        "index\tname\tcolor\n111\turban\t#ff0000\n311\tforest\t#00ff00\n512\tsea\t#0000ff"
    )
    found.results.correct.take_examples(tmp_path / "cover.tif")
    layer = found.wait()
    assert layer.data[2, [3, 30, 57]].tolist() == [111, 311, 512]
    assert found.column(1) == ["urban", "forest", "sea"]
    assert layer.get_color(512).tolist() == found.examples.get_color(512).tolist() == [0, 0, 1, 1]
    np.testing.assert_array_equal(found.examples.data, examples)
    found.results.outputs.save_labels(tmp_path / "out.tif")
    found.wait()
    found.widget.opener.open_labels(tmp_path / "out.tif")
    assert found.wait().features[["index", "name"]].to_numpy().tolist() == [
        [111, "urban"],
        [311, "forest"],
        [512, "sea"],
    ]


@pytest.mark.parametrize("kind", ["shapes", "points", "labels"])
def test_examples_come_from_a_layer(found, kind):
    features = {"class": ["dark", "light", "light"]}
    if kind == "shapes":
        boxes = [np.array([[20, left], [26, left + 6]]) for left in (3, 27, 47)]
        origin = found.viewer.add_shapes(boxes, features=features)
    elif kind == "points":
        origin = found.viewer.add_points([[23, 8], [23, 30], [23, 50]], features=features)
    else:
        origin = found.viewer.add_labels(np.zeros((48, 60), int), features={"index": [1, 2], "name": ["dark", "light"]})
        origin.data[20:26, 3:9], origin.data[20:26, 27:53] = 1, 2
    found.results.correct.take_examples(origin)
    assert found.wait().data[45, [8, 30, 50]].tolist() == [1, 2, 2]
    assert found.column(1) == ["dark", "light"]


def test_examples_that_do_not_fit_get_an_error_and_no_stroke_is_lost(found):
    found.stroke(4, (10, 10))
    for origin in (found.viewer.add_labels(np.ones((9, 9), int)), found.viewer.add_points([[500, 500]])):
        found.results.correct.take_examples(origin)
        assert found.wait(error=True).data[36, 10] == found.examples.data[10, 10] == 4
        assert origin.name in found.message


def test_where_next_moves_the_view_to_the_models_doubt(found):
    found.stroke(4, (10, 10))
    place = found.widget.session.result.where_next(1)[0]
    found.press("Where next?")
    assert tuple(found.viewer.scene.camera.center[-2:]) == tuple(found.viewer.layers["look here"].data[0]) == place
    assert found.viewer.layers.selection.active == found.examples


def test_strokes_on_two_images_teach_one_model(found, spotted):
    first = found.stroke(4, (10, 10))
    other = found.viewer.add_image(spotted(1)[0], name="other")
    found.results.correct.image_asked.emit([other.unique_id])
    assert found.wait().data[36, 10] == 4
    found.stroke(5, (24, 52))
    assert (first.visible, found.viewer.layers["spots"].visible) == (False, False)
    found.results.correct.image_asked.emit([found.viewer.layers["spots"].unique_id])
    assert found.wait() is first
    assert (first.visible, found.viewer.layers["spots"].visible, other.visible) == (True, True, False)
    assert first.data[24, 52] == 5
    assert len(LayerSession.of(first).work.model.lesson.sources) == 2
    assert np.unique(found.examples.data).tolist() == [0, 4]


def test_the_slice_in_view_is_shown_before_the_rest(panel, stripes, monkeypatch):
    from napari_flock.plugin.classify import editor

    monkeypatch.setattr("napari_flock.plugin.classify.teach.teaching._LEAST_PIXELS_FOR_A_PREVIEW", 0)
    panel.viewer.add_image(stripes((20, 48, 60))[0])
    panel.widget.inputs.settings["n_clusters"].value = 2
    layer, seen = panel.press("Classify"), []
    monkeypatch.setattr(editor, "post", lambda show: seen.append(show.args[1]))
    panel.viewer.dims.set_point(0, 7)
    panel.stroke(3, (7, 24, 30))
    assert (seen[0] == 3).any(axis=(1, 2)).nonzero()[0].tolist() == [7]
    np.testing.assert_array_equal(seen[0][7], layer.data[7])
    assert layer.data[12, 24, 30] == 3


def test_lazy_labels_are_taught_through_a_window_of_examples(panel, spotted, monkeypatch):
    monkeypatch.setattr("napari_flock.plugin.classify.running.laziness", lambda record: True)
    monkeypatch.setattr("napari_flock.plugin.classify.teach.teaching._LAZY_SIDE", 20)
    panel.viewer.add_image(spotted()[0])
    panel.widget.inputs.settings["n_clusters"].value = 3
    layer = panel.press("Classify")
    panel.results.brush.paint(4)
    panel.wait()
    layer.corner_pixels = np.array([[26, 0], [46, 20]])
    panel.results.brush.paint(4)
    panel.examples.paint(panel.examples.world_to_data((36, 10)), 4)
    assert panel.examples.data.shape == (20, 20)
    assert np.asarray(panel.wait().data)[10, 10] == 4


def test_without_dinov2_it_still_learns_and_says_so(panel, stripes):
    panel.viewer.add_image(stripes((96, 120))[0])
    panel.widget.inputs.settings["n_clusters"].value = 2
    panel.press("Classify")
    assert panel.stroke(3, (48, 60)).data[10, 60] == 3
    assert "DINOv2 could not be loaded" in panel.results.note.text()


def test_a_stroke_on_a_series_with_a_channel_slider_is_learnt_in_its_frame(panel, stripes):
    frames = np.moveaxis(stripes((3, 48, 60), n_channels=2)[0], -1, 1)
    panel.viewer.add_image(frames, axis_labels=["t", "c", "y", "x"], scale=(1, 1, 2, 2), translate=(0, 0, 7, 9))
    panel.widget.inputs.settings["n_clusters"].value = 2
    panel.press("Classify")
    assert panel.stroke(3, (2, 1, 24, 30)).data[0, 0, 5, 30] == 3
    assert np.asarray(panel.widget.session.work.examples).any(axis=(1, 2)).tolist() == [False, False, True]
    panel.press("Where next?")
    assert panel.press("Undo").data.max() == 2
    assert not panel.examples.data.any()


def test_lines_teach_and_a_small_shape_lies_on_a_large_one(found):
    shapes = [np.array([[20, 3], [24, 7]]), np.array([[18, 1], [28, 18]]), np.array([[5, 50], [40, 50]])]
    kinds = ["rectangle", "rectangle", "path"]
    origin = found.viewer.add_shapes(shapes, shape_type=kinds, features={"class": [7, 8, 9]})
    found.results.correct.take_examples(origin)
    assert found.wait().data[2, 56] == 9
    assert found.examples.data[[22, 26, 30], [5, 15, 50]].tolist() == [7, 8, 9]


@pytest.mark.parametrize("kind", ["text", "named number", "mask"])
def test_examples_of_one_new_class_do_not_take_over_a_found_one(found, kind):
    spot = np.zeros((48, 60), np.uint8)
    spot[8:12, 8:12] = 1
    if kind == "text":
        origin = found.viewer.add_points(np.argwhere(spot), features={"class": ["spot"] * 16})
    elif kind == "named number":
        origin = found.viewer.add_labels(spot, features={"index": [1], "name": ["spot"]})
    else:
        found.press("New class")
        origin = found.viewer.add_labels(spot)
    found.results.correct.take_examples(origin)
    assert found.wait().data[[36, 24], 10].tolist() == [4, 1]
    assert found.column(1)[::3] == ["Class 1", "Class 4" if kind == "mask" else "spot"]


def test_more_examples_join_the_class_of_their_name(found):
    found.stroke(4, (10, 10))
    found.rename(4, "spot")
    marks = np.zeros((48, 60), np.uint8)
    marks[34:38, 8:12], marks[20:26, 47:53] = 1, 4
    origin = found.viewer.add_labels(marks, features={"index": [1, 4], "name": ["Spot", "rock"]})
    found.results.correct.take_examples(origin)
    assert found.wait().data[[36, 23], [10, 50]].tolist() == [4, 5]


def test_a_first_stroke_and_points_of_another_class_make_a_map_of_the_two(panel, stripes):
    panel.viewer.add_image(stripes()[0])
    panel.press("Start from strokes instead")
    panel.stroke(1, (24, 8))
    panel.results.correct.take_examples(panel.viewer.add_points([[9, 50], [30, 52]], features={"class": ["sea"] * 2}))
    assert panel.wait().data[40, [5, 55]].tolist() == [1, 2]
    assert (panel.column(1), panel.widget.session.has_only_painted) == (["Class 1", "sea"], True)
