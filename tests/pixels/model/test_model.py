import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from napari_flock import FlockError, ImageRecord, PixelModel, classify, synthetic_image

FIXTURE = Path(__file__).parents[2] / "fixtures" / "model-v1"
IMAGE, TRUTH = synthetic_image(4, shape=(64, 64), n_channels=3)
RECORD = ImageRecord(IMAGE, "YXC", channel_names=("red", "nir", "swir"))


@pytest.fixture(scope="module")
def small():
    return classify(RECORD, max_clusters=6)


def edit(result, kind, a, b):
    model, n = result.model, result.n_clusters
    if kind == "merge" and a % n != b % n:
        return model.merged([a % n + 1, b % n + 1])
    if kind == "split":
        return model.split(int(result.table["pixels"].argmax()) + 1, result)
    return model.with_count(a % 6 + 1) if kind == "count" else model.renamed(a % n + 1, f'="Forêt" <b>{b}')


@given(
    st.lists(
        st.tuples(st.sampled_from(["merge", "split", "count", "name"]), st.integers(0, 9), st.integers(0, 9)),
        max_size=4,
    )
)
def test_any_edited_model_round_trips(small, steps):
    result = small
    for step in steps:
        result = result.with_model(edit(result, *step))
    again = PixelModel.from_json(result.model.to_json())
    assert again.to_json() == result.model.to_json()
    applied = again.apply(RECORD)
    np.testing.assert_array_equal(applied.labels, result.labels)
    assert applied.table.equals(result.table)


def test_a_saved_brain_model_gives_the_same_labels(brain, tmp_path):
    image = brain * np.linspace(0.75, 1.25, brain.shape[2])
    result = classify(image)
    result.model.save(tmp_path / "model.json")
    again = PixelModel.load(tmp_path / "model.json").apply(image)
    np.testing.assert_array_equal(again.labels, result.labels)
    assert again.misfit < 0.1


def test_a_format_1_model_opens_whole():
    model, stored = PixelModel.load(FIXTURE / "model.json"), np.load(FIXTURE / "case.npz")
    assert (model.names, model.colors[0], model.channel_names) == (
        ("Water", "Class 2", "Forêt", "Class 4"),
        "#112233",
        RECORD.channel_names,
    )
    np.testing.assert_array_equal(model.apply(stored["image"], channel_axis=-1).labels, stored["labels"])


def test_a_format_1_model_keeps_its_ways_when_it_is_edited_and_saved():
    model, image = PixelModel.load(FIXTURE / "model.json"), np.load(FIXTURE / "case.npz")["image"]
    again = PixelModel.from_json(model.renamed(2, "Field").to_json())
    assert (model.stored_text, model.renamed(2, "Field").stored_text) == (
        (FIXTURE / "model.json").read_text("utf-8"),
        None,
    )
    filled = np.pad(image * 3, [(20, 20), (20, 20), (0, 0)], constant_values=-9999)
    before, after = (each.apply(filled, channel_axis=-1) for each in (model, again))
    np.testing.assert_array_equal(after.labels, before.labels)
    assert (after.labels.all(), after.gain.tolist(), after.poor_fit) == (True, [1, 1, 1], True)


def test_merge_and_split_leave_other_classes_alone(result):
    merged = result.with_model(result.model.renamed(4, "Snow").renamed(3, "Rock").merged([3, 1]))
    np.testing.assert_array_equal(merged.labels, np.array([0, 1, 2, 1, 3])[result.labels])
    assert merged.model.names == ("Rock", "Class 2", "Snow")
    split = merged.with_model(merged.model.split(1, merged))
    np.testing.assert_array_equal(split.labels, np.array([0, 1, 3, 2, 4])[result.labels])
    assert split.model.names == ("Rock", "Class 2", "Class 3", "Snow")
    assert len(set(split.model.colors)) == 4
    assert result.model.correspondence(split.model).tolist() == [0, 1, 3, 2, 4]


def test_a_class_that_survives_a_change_of_count_keeps_its_name(small):
    named = small.model.renamed(1, "Water").recolored(1, "#000080")
    for count in (3, 6):
        other = named.with_count(count)
        at = named.correspondence(other)[1] - 1
        assert (other.n_clusters, other.names[at], other.colors[at]) == (count, "Water", "#000080")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda model: model.renamed(5, "x"), "no class 5"),
        (lambda model: model.renamed(1, " "), "class name"),
        (lambda model: model.recolored(1, "red"), "#rrggbb"),
        (lambda model: model.merged([2, 2]), "two classes"),
        (lambda model: model.with_count(9), "9 classes"),
        (lambda model: model.with_settings(n_clusters=2), "new fit"),
        (lambda model: model.apply(IMAGE[..., :2], channel_axis=-1), r"3 channels \(red, nir, swir\).* 2 channels"),
        (lambda model: model.apply(replace(RECORD, channel_names=("red", "nir", "blue"))), "swir.*blue"),
        (lambda model: model.save("no/such/folder/model.json"), "Cannot write"),
        (lambda model: model.load("no-such-model.json"), "Cannot read"),
        (
            lambda model: model.from_json(model.to_json().replace('"format_version": 2', '"format_version": 3')),
            "version 3",
        ),
        (lambda model: model.from_json(model.to_json()[:500]), "not valid JSON"),
        (lambda model: model.from_json("[" * 10**5), "not valid JSON"),
        (lambda model: model.from_json(" " * 65_000_000), "64 MB"),
        (lambda model: model.fit(IMAGE), "list"),
        (lambda model: model.fit([IMAGE], masks=[]), "1 images but 0 masks"),
    ],
)
def test_refusals_name_their_cause(small, change, cause):
    with pytest.raises(FlockError, match=cause):
        change(small.model)


def test_channels_are_matched_by_name(small):
    shuffled = ImageRecord(IMAGE[..., [2, 0, 1]], "YXC", channel_names=("SWIR", "Red", "NIR"))
    np.testing.assert_array_equal(small.model.apply(shuffled).labels, small.labels)
    assert PixelModel.fit([RECORD, shuffled]).n_clusters == 4


def test_a_cohort_shares_tissues_across_scanners(brain):
    subjects = [brain, brain[::-1] * 11, brain * 0.02]
    model = PixelModel.fit(subjects, masks=[image > 0 for image in subjects])
    first, second, third = (model.apply(image) for image in subjects)
    assert (model.n_clusters, model.scaling) == (3, "per-image")
    assert (first.labels == second.labels[::-1]).mean() > 0.997
    assert not second.poor_fit
    assert not third.poor_fit
    assert (model.apply(np.where(brain > 0, brain + 400, 0)).labels == first.labels).mean() > 0.99


def test_fit_passes_over_bad_images_only_when_asked():
    images, failed = [np.full_like(IMAGE, np.nan), IMAGE, IMAGE[..., :2]], []
    assert PixelModel.fit(images, channel_axis=-1, on_error=lambda at, error: failed.append(at)).n_clusters == 4
    assert failed == [0, 2]
    with pytest.raises(ValueError, match="No pixel"):
        PixelModel.fit(images, channel_axis=-1)


JUNK = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 70) | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=3),
    max_leaves=4,
)


@pytest.mark.parametrize("version", [1, 2])
@settings(max_examples=200)
@given(data=st.data())
def test_a_damaged_file_is_refused_or_still_works(small, version, data):
    content = node = json.loads(small.model.to_json() if version == 2 else (FIXTURE / "model.json").read_bytes())
    while True:
        key = data.draw(st.sampled_from(list(node) if isinstance(node, dict) else range(len(node))))
        if not (isinstance(node[key], dict | list) and node[key] and data.draw(st.integers(0, 4))):
            break
        node = node[key]
    if data.draw(st.booleans()):
        node[key] = data.draw(JUNK)
    else:
        del node[key]
    try:
        model = PixelModel.from_json(json.dumps(content))
        result = model.apply(IMAGE[::-1] * 2, channel_axis=-1)
    except FlockError:
        return
    assert result.labels.max() <= model.n_clusters == len(result.table)
    assert model.verdict
    assert result.misfit >= 0


@pytest.mark.parametrize(
    ("name", "content"),
    [("scene.tif", b"II*\0"), ("scene.hdr", b"ENVI"), ("farm.json", b'{"type": "FeatureCollection"}')],
)
def test_a_model_replaces_a_model_but_no_image_or_mask(small, tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(FlockError, match="never replaced"):
        small.model.save(tmp_path / name)
    assert (tmp_path / name).read_bytes() == content
    for title in ("first", "second"):
        small.model.renamed(1, title).save(tmp_path / "model.txt")
    assert PixelModel.load(tmp_path / "model.txt").names[0] == "second"


def test_other_merges_of_one_fit_are_other_classes(small):
    one, other = (small.with_model(small.model.merged(pair)).class_map.found_by for pair in ([1, 2], [2, 3]))
    assert one != other
    assert one == PixelModel.from_json(small.model.merged([1, 2]).renamed(1, "sea").to_json()).found_by
