"""The count is the top of the scores as they were computed, and its firmness is measured."""

import io
import json
import math
import pickle

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage
from skimage import data
from skimage.draw import disk

from napari_flock import PixelModel, Settings, classify, label_accuracy, synthetic_image
from napari_flock.execution import Job
from napari_flock.io.image.record import as_record
from napari_flock.pixels.classes.choice import CountChoice, Redraws
from napari_flock.pixels.fit import fitting
from napari_flock.pixels.fit.evidence import evidence_for
from napari_flock.pixels.fit.partitions import find_partitions
from napari_flock.pixels.fit.score import score
from napari_flock.pixels.fit.summary import Summary
from napari_flock.pixels.prepare.preparation import prepare


def covers(rng, count, side=256):
    field = ndimage.gaussian_filter(rng.normal(size=(side, side)), 6)
    return np.digitize(field, np.quantile(field, np.arange(1, count) / count)) + 1


def test_the_scores_shown_are_those_that_were_computed(brain):
    model = classify(brain).model
    sample = prepare(as_record(brain), Settings(), Job()).corrected
    partitions = find_partitions(Summary(sample, model.found.space), Settings(), Job())
    computed = list(zip(map(len, partitions), score(evidence_for(partitions)), strict=True))
    best = {count: max(value for size, value in computed if size == count) for count in range(1, 21)}
    assert model.scores == pytest.approx(best, abs=1e-3)
    assert model.chosen_count == max(best, key=best.get) == 3


@pytest.mark.parametrize("favourite", [1, 2, 7, 20])
def test_nothing_overrules_the_score(brain, favourite, monkeypatch):
    monkeypatch.setattr(fitting, "score", lambda terms: -np.abs(np.exp(terms["log_count"]) - favourite))
    model = classify(brain).model
    assert model.n_clusters == favourite
    assert model.scores == pytest.approx({count: -abs(count - favourite) for count in range(1, 21)})


def test_a_limit_on_the_count_changes_no_score(scene, result):
    limited = classify(scene[0], channel_axis=-1, max_clusters=3).model
    assert limited.chosen_count == 3
    assert list(limited.scores) == [1, 2, 3]
    assert limited.scores[3] == pytest.approx(result.model.scores[3], abs=0.05)


def test_an_index_has_no_score_for_one_class(scene):
    model = classify(scene[0], channel_axis=-1, validity="turi", max_clusters=6).model
    assert model.scores[1] == -math.inf
    assert json.loads(model.to_json())["choice"]["scores"]["1"] is None
    assert PixelModel.from_json(model.to_json()).scores == model.scores


def test_clear_classes_hold_on_every_redraw(result):
    model = result.model
    assert (model.firmness, model.choice.rival) == (1, None)
    assert model.verdict == "4 classes score best, and did so in 10 of 10 redrawn samples."


def test_a_count_on_the_edge_of_changing_is_not_firm():
    image, truth = synthetic_image(3, shape=(128, 128))

    def with_third_class_at(gap):
        return classify(image - (8 - gap) * (truth == 3)).model

    merged, apart = 0.0, 8.0
    for _ in range(9):
        middle = (merged + apart) / 2
        merged, apart = (merged, middle) if with_third_class_at(middle).n_clusters == 3 else (middle, apart)
    edge = [with_third_class_at(gap) for gap in (merged, apart)]
    assert [model.n_clusters for model in edge] == [2, 3]
    assert min(model.firmness for model in edge) < 0.8
    assert with_third_class_at(8).firmness == 1


def test_redraws_wait_until_they_are_read_and_travel_as_counts(scene):
    model = classify(scene[0], channel_axis=-1).model
    assert not model.choice.redraws.are_made
    assert len(pickle.dumps(model)) < 200_000
    assert PixelModel.from_json(model.to_json()).choice.redraws.counts == model.choice.redraws.counts == (4,) * 10


@pytest.mark.parametrize(
    ("runner_up", "redraws", "rival", "words"),
    [
        (0.5, [3] * 9 + [4], None, "in 9 of 10 redrawn samples."),
        (0.5, [3] * 6 + [2] * 3 + [4], 2, "in 6 of 10 redrawn samples. 2 classes won 3 of them: look at both."),
        (0.69, [3] * 10, 4, "in 10 of 10 redrawn samples. 4 classes would do nearly as well: look at both."),
    ],
)
def test_a_close_count_is_offered_too(runner_up, redraws, rival, words):
    choice = CountChoice({1: 0.0, 2: 0.4, 3: 0.7, 4: runner_up}, 3, True, Redraws(redraws))
    assert (choice.rival, choice.firmness) == (rival, redraws.count(3) / 10)
    assert choice.verdict(None).endswith(words)


def test_firmness_that_was_never_measured_is_not_made_up():
    choice = CountChoice({1: 0.0, 2: 0.4}, 2, True)
    assert math.isnan(choice.firmness)
    assert "does not record" in choice.verdict(None)


def test_one_material_has_no_clear_classes(brain):
    white = ndimage.binary_erosion(classify(brain).labels == 3)
    for result in classify(brain, mask=white), classify(data.gravel()), classify(data.grass()):
        assert "no clear classes" in result.model.verdict


@pytest.mark.parametrize("seed", range(3))
def test_a_sparse_field_is_nuclei_and_background(seed):
    rng, inside = np.random.default_rng(seed), np.zeros((512, 512), bool)
    light = np.zeros(inside.shape)
    for centre in rng.integers(20, 490, (7, 2)):
        inside[disk(centre, 12)], light[disk(centre, 12)] = True, rng.uniform(40, 70)
    result = classify(rng.poisson(ndimage.gaussian_filter(light, 1.2) + 3).astype(np.uint8))
    assert result.n_clusters == 2
    assert ((result.labels == 2) & inside).sum() > 0.85 * ((result.labels == 2) | inside).sum()


@pytest.mark.parametrize("quality", [65, 75, 90])
def test_the_blocks_of_a_jpeg_are_no_classes(quality):
    rng, file = np.random.default_rng(quality), io.BytesIO()
    truth = covers(rng, 3)
    colours = np.array([[10, 14, 30], [40, 120, 60], [200, 160, 130]])[truth - 1]
    Image.fromarray(rng.normal(colours, 3).clip(0, 255).astype(np.uint8)).save(file, "JPEG", quality=quality)
    result = classify(np.asarray(Image.open(file)))
    assert result.n_clusters == 3
    assert label_accuracy(result.labels, truth) > 0.95


@pytest.mark.parametrize("water", [0.25, 0.7])
def test_radar_in_linear_power_is_water_and_land(water):
    rng = np.random.default_rng(0)
    field = ndimage.gaussian_filter(rng.normal(size=(300, 300)), 12)
    truth = (field > np.quantile(field, water)) + 1
    power = np.array([[0.004, 0.0008], [0.12, 0.025]])[truth - 1] * rng.gamma(4.4, 1 / 4.4, (300, 300, 2))
    power[(truth == 2) & (ndimage.gaussian_filter(rng.normal(size=field.shape), 1) > 0.7)] *= 300  # Buildings.
    assert label_accuracy(classify(power, channel_axis=-1).labels, truth) > 0.97


@pytest.mark.parametrize("seed", range(3))
def test_t1_with_flair_has_the_tissues_of_t1(brain, seed):
    rng, tissues = np.random.default_rng(0), classify(brain).labels
    flair = ndimage.gaussian_filter(np.array([0, 25, 100, 85.0])[tissues], 0.6) + rng.normal(0, 5, brain.shape)
    result = classify(np.stack([brain, flair], axis=-1), channel_axis=-1, mask=brain > 0, random_state=seed)
    assert result.n_clusters == 3
    assert label_accuracy(result.labels, tissues) > 0.85
