import json
from dataclasses import replace

import dask.array as da
import numpy as np
import pytest
from scipy import ndimage

from napari_flock import PixelModel, classify
from napari_flock.errors import InputError
from napari_flock.io.image.geometry import Geometry
from napari_flock.io.image.record import ImageRecord
from napari_flock.io.labels.label_reading import LabelImage
from napari_flock.pixels.prepare import blocks


def test_examples_alone_give_exactly_their_classes_by_their_codes(field):
    codes = (512, 7, 111, 30)
    examples = field.examples(codes)
    result = classify(field.image, examples=examples)
    assert result.model.is_taught
    assert result.model.codes == (7, 30, 111, 512)
    assert result.labels.dtype == np.uint16
    assert field.recall(result.labels, codes) > 0.85
    assert np.array_equal(result.examples, examples)
    assert result.table["class"].tolist() == [7, 30, 111, 512]
    assert result.table["pixels"].tolist() == [(result.labels == code).sum() for code in result.model.codes]
    assert result.estimated_table["pixels"].to_numpy() == pytest.approx(result.table["pixels"], rel=0.1)
    assert result.histogram()[1].any(axis=1).all()
    chances = result.probabilities()
    assert np.allclose(chances.sum(axis=0), 1, atol=1e-4)
    assert (np.take(result.model.codes, chances.argmax(axis=0)) == result.labels).mean() > 0.99
    assert "painted pixels in 1 image" in result.methods


def test_one_stroke_adds_its_class_wherever_it_occurs_and_changes_nothing_else(field):
    found = classify(field.image, n_clusters=3)
    result = found.taught(field.examples((0, 0, 0, 4)))
    assert result.model.codes == (1, 2, 3, 4)
    assert field.recall(result.labels) > 0.9
    assert set(result.labels[result.labels != found.labels]) == {4}
    assert not found.model.is_taught
    assert np.allclose(result.probabilities().sum(axis=0), 1, atol=1e-4)


def test_a_stroke_moves_what_looks_like_it_to_another_found_class(field):
    result = classify(field.image, n_clusters=3).taught(field.examples((0, 0, 0, 3)))
    assert result.n_clusters == 3
    assert field.recall(result.labels, (1, 2, 3, 3)) > 0.9


def test_strokes_that_only_confirm_change_nothing(field):
    found = classify(field.image, n_clusters=3)
    assert np.array_equal(found.taught(field.examples((1, 2, 3, 0))).labels, found.labels)


def test_teaching_in_two_goes_is_teaching_in_one(field):
    found = classify(field.image, n_clusters=3)
    twice = found.taught(field.examples((0, 0, 0, 4))).taught(field.examples((0, 2, 9, 0)))
    assert np.array_equal(twice.labels, found.taught(field.examples((0, 2, 9, 4))).labels)


def test_a_class_may_have_several_looks(field):
    assert field.recall(classify(field.image, examples=field.examples((1, 2, 1, 2))).labels, (1, 2, 1, 2)) > 0.85


@pytest.mark.parametrize("min_size", [0, 20])
def test_examples_keep_their_class_however_odd(field, min_size):
    examples = field.examples()
    examples[100, 10], examples[70, 30] = 3, 2
    result = classify(field.image, examples=examples, min_size=min_size)
    assert np.array_equal(result.labels[examples > 0], examples[examples > 0])


def test_names_and_colours_come_with_the_examples(field):
    given = LabelImage(ImageRecord(field.examples((1, 2, 3, 9)), "YX"), {9: "lesion", 5: "unused"}, {9: "#ff0000"})
    model = classify(field.image, examples=given).model
    assert model.names == ("Class 1", "Class 2", "Class 3", "lesion")
    assert model.colors[-1] == "#ff0000"


@pytest.mark.parametrize("alone", [True, False])
def test_a_saved_model_gives_the_same_labels_and_suits_another_image(field, make_field, tmp_path, alone):
    examples = field.examples()
    result = classify(field.image, examples=examples) if alone else classify(field.image, n_clusters=3).taught(examples)
    result.model.renamed(4, "rough").save(tmp_path / "model.json")
    model, other = PixelModel.load(tmp_path / "model.json"), make_field(1, (200, 180))
    again, applied = model.apply(field.image), model.apply(other.image * 3 + 50)
    assert np.array_equal(again.labels, result.labels)
    assert np.array_equal(again.examples, examples)
    assert model.names[3] == "rough"
    assert applied.examples is None
    assert other.recall(applied.labels) > 0.85


@pytest.mark.parametrize(
    "damage",
    [
        lambda lesson: lesson["classifier"].update(centres="AAAA"),
        lambda lesson: lesson["classifier"].update(n_centres=3),
        lambda lesson: lesson["sources"][0].update(shape=[2, 2]),
        lambda lesson: lesson.update(gives=[1, 2, 3, 77]),
        lambda lesson: lesson.update(kept=[1]),
    ],
)
def test_a_damaged_lesson_is_refused(field, damage):
    content = json.loads(classify(field.image, examples=field.examples()).model.to_json())
    damage(content["lesson"])
    with pytest.raises(InputError, match="damaged"):
        PixelModel.from_json(json.dumps(content))


def test_strokes_on_several_images_train_one_model(make_field):
    fields = [make_field(seed) for seed in range(3)]
    first, second = fields[0].examples((1, 2, 0, 0)), fields[1].examples((0, 0, 3, 4))
    model = PixelModel.fit([each.image for each in fields], examples=[first, second, None])
    assert fields[2].recall(model.apply(fields[2].image).labels) > 0.85
    assert np.array_equal(model.apply(fields[1].image).examples, second)
    in_turn = classify(fields[0].image, examples=first).model.apply(fields[1].image).taught(second).model
    assert fields[2].recall(in_turn.apply(fields[2].image).labels) > 0.85


def test_blocks_leave_no_seam_and_lazy_labels_are_the_same(field, monkeypatch):
    mask = np.hypot(*np.indices(field.truth.shape) - 80) < 90
    model = classify(field.image, examples=field.examples(), scaling="fixed", shading="off").model
    whole = model.apply(field.image, mask=mask)
    monkeypatch.setattr(blocks, "_PLANE_EDGE", 27)
    pieces = model.apply(da.from_array(field.image, 50), mask=mask, lazy=True)
    assert pieces.labels.npartitions > 4
    assert np.abs(np.asarray(pieces.probabilities()) - whole.probabilities()).max() < 0.02
    assert not whole.labels[~mask].any()
    assert pieces.estimated_table["pixels"].sum() == pytest.approx(mask.sum(), rel=0.02)


def test_coarse_levels_of_a_large_image_show_its_classes(make_field):
    field = make_field(0, (120, 1100))
    coarse = np.asarray(classify(field.image, examples=field.examples((1, 2, 8, 0))).pyramid()[1])
    assert (coarse == np.array([0, 1, 2, 8, 2])[field.truth[::2, ::2]]).mean() > 0.95


def test_a_cluster_gives_the_same_labels(field):
    distributed = pytest.importorskip("distributed")
    result = classify(field.image, examples=field.examples())
    with distributed.Client(processes=False, n_workers=1, dashboard_address=None, set_as_default=False) as client:
        assert np.array_equal(result.model.apply(field.image, scheduler=client).labels, result.labels)


def test_a_time_series_is_taught_on_one_frame(make_field):
    fields = [make_field(seed) for seed in range(3)]
    examples = np.zeros((3, 150, 180), int)
    examples[1] = fields[1].examples()
    result = classify(np.stack([each.image for each in fields]), channel_axis=None, time_axis=0, examples=examples)
    assert min(each.recall(labels) for each, labels in zip(fields, result.labels, strict=True)) > 0.85
    assert len(result.estimated_table) == 12


@pytest.mark.parametrize("spacing", [(1, 1, 1), (40, 1, 1)])
def test_a_volume_is_taught_on_one_slice(field, spacing):
    image = np.stack([field.image + np.random.default_rng(z).normal(0, 1, field.image.shape) for z in range(5)])
    examples = np.zeros(image.shape, int)
    examples[2] = field.examples()
    record = replace(ImageRecord(image, "ZYX"), geometry=Geometry(spacing, "mm"))
    assert min(map(field.recall, classify(record, examples=examples).labels)) > 0.85


def test_merging_taught_classes_keeps_the_other_codes(field):
    result = classify(field.image, examples=field.examples((1, 2, 3, 9)))
    merged = result.with_model(PixelModel.from_json(result.model.merged([2, 3]).to_json()))
    assert merged.model.codes == (1, 2, 9)
    assert np.array_equal(merged.labels, np.where(result.labels == 3, 2, result.labels))
    for refused in (lambda: result.model.split(1, result), lambda: result.model.with_count(2)):
        with pytest.raises(InputError, match="paint an example"):
            refused()


def test_a_class_painted_on_the_surround_brings_the_surround_in(field):
    image, examples = np.pad(field.image, 30), np.pad(field.examples(), 30)
    assert classify(image, examples=examples, background="exclude").labels[5, 100] == 0
    examples[5:12, 5:12] = 5
    assert classify(image, examples=examples).labels[200, 100] == 5
    assert classify(image).taught(examples * (examples == 5) * 4).labels[200, 100] == 20


def test_where_next_points_at_what_no_example_shows(field):
    places = classify(field.image, examples=field.examples((1, 0, 3, 0))).where_next(2)
    assert len(places) == 2
    assert field.truth[places[0]] in (2, 4)


def test_where_next_shows_each_unknown_look_once_and_the_common_one_first():
    truth = np.repeat([0, 2, 2, 2, 1, 3, 0], 40)[None].repeat(160, axis=0)
    colours = np.array([[0, 0, 0], [100, 0, 0], [50, 60, 0], [50, 0, 60]])
    image, examples = colours[truth] + np.random.default_rng(0).normal(0, 2, (*truth.shape, 3)), np.zeros_like(truth)
    examples[70:76, 10:16], examples[70:76, 177:183] = 1, 2
    places = classify(image, channel_axis=-1, examples=examples, shading="off").where_next(2)
    assert [truth[place] for place in places] == [2, 3]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda examples: examples[1:], r"shape \(149, 180\)"),
        (lambda examples: examples * 0, "no pixel is painted"),
        (lambda examples: examples == 2, "only class 1"),
        (lambda examples: examples * 0.5, "class 0.5|class 1.5"),
        (lambda examples: -examples.astype(int), "whole numbers from 1"),
        (lambda examples: np.arange(examples.size).reshape(examples.shape) % 100, "99 classes"),
    ],
)
def test_bad_examples_are_refused_by_their_cause(field, change, message):
    with pytest.raises(InputError, match=message):
        classify(field.image, examples=change(field.examples()))


def test_examples_under_the_mask_are_refused(field):
    examples = field.examples()
    with pytest.raises(InputError, match="All the examples lie under the mask"):
        classify(field.image, mask=examples == 0, examples=examples)
    with pytest.raises(InputError, match="class 3 lie under the mask"):
        classify(field.image, mask=examples != 3, examples=examples)
    with pytest.raises(InputError, match="All the examples lie under the mask"):
        classify(field.image, mask=examples != 1).taught(examples == 1)


@pytest.mark.parametrize("share", [0.05, 0.5, 0.85])
def test_a_new_class_may_be_any_share_of_the_found_class_that_hid_it(share):
    rng = np.random.default_rng(0)
    blobs = ndimage.gaussian_filter(rng.normal(size=(160, 160)), 7)
    truth = np.hstack([np.where(blobs < np.quantile(blobs, share), 3, 1), np.full((160, 80), 2)])
    examples = np.zeros_like(truth)
    y, x = np.unravel_index(ndimage.distance_transform_edt(np.pad(truth == 3, 1))[1:-1, 1:-1].argmax(), truth.shape)
    examples[y - 2 : y + 3, x - 2 : x + 3] = 3
    image = np.choose(truth - 1, [50, 200, 70]) + rng.normal(0, 3, truth.shape)
    labels = classify(image, n_clusters=2, shading="off").taught(examples).labels
    assert min((labels[truth == code] == code).mean() for code in (1, 2, 3)) > 0.85


@pytest.mark.parametrize(("share", "contrast"), [(0.003, 30), (0.01, 20), (0.05, 10)])
def test_small_spots_are_added_and_the_rim_of_a_brighter_class_is_not(share, contrast):
    rng = np.random.default_rng(1)
    blobs = ndimage.gaussian_filter(rng.normal(size=(160, 160)), 4)
    spots = np.pad(blobs < np.quantile(blobs, share), [(0, 0), (0, 80)])
    image = np.where(np.arange(240) < 160, 50, 200) + contrast * spots + rng.normal(0, 3, spots.shape)
    y, x = np.unravel_index(blobs.argmin(), blobs.shape)
    examples = 3 * (spots & (np.hypot(*np.ogrid[-y : 160 - y, -x : 240 - x]) <= 3))
    added = classify(image, n_clusters=2, shading="off").taught(examples).labels == 3
    assert 2 * (added & spots).sum() / (added.sum() + spots.sum()) > 0.85


def test_a_stroke_of_the_found_class_takes_back_what_a_new_one_claimed(field):
    field.image[100:, :60] += 12
    examples = np.zeros_like(field.truth)
    examples[field.dab(115, 30)] = 5
    claimed = classify(field.image, n_clusters=3, shading="off").taught(examples)
    assert (claimed.labels[105:, :55] == 5).mean() > 0.9
    back = claimed.taught(field.dab(138, 30).astype(int)).labels
    assert (back[105:, :55] == 5).mean() < 0.5
    assert (back[:95] != 5).all()
