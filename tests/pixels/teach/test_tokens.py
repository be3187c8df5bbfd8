import pickle

import numpy as np
import pytest

from napari_flock import PixelModel, classify
from napari_flock.execution import Job
from napari_flock.features import patches
from napari_flock.features.network import PATCH
from napari_flock.features.weights import WeightsUnavailable

pytestmark = pytest.mark.usefixtures("forgetful")


@pytest.fixture
def forgetful(monkeypatch):
    monkeypatch.setattr(patches, "_failures", {})
    monkeypatch.setattr(patches, "_digests", {})


@pytest.fixture
def online(monkeypatch):
    """A network whose tokens tell a patch's mean and spread, and like the real one depend on all of the tile."""
    mixing = np.random.default_rng(0).normal(size=(3, 3, 40)).astype(np.float32)

    def network(rgb):
        cells = rgb[0].reshape(patches.GRID, PATCH, patches.GRID, PATCH)
        seen = np.stack([cells.mean(axis=(1, 3)) + rgb.mean(), 10 * cells.std(axis=(1, 3)), cells.max(axis=(1, 3))], -1)
        return np.pad(np.tanh(seen.reshape(-1, 3) @ mixing), [(0, 0), (1, 0), (0, 0)])

    monkeypatch.setattr(patches, "load_network", lambda *_: (network, "digest"))


def test_offline_it_works_without_dinov2_and_says_so(field):
    result = classify(field.image, examples=field.examples())
    assert "DINOv2 could not be loaded" in result.notes[0]
    assert not classify(field.image, examples=field.examples(), deep_features="off").notes
    with pytest.raises(WeightsUnavailable):
        classify(field.image, examples=field.examples(), deep_features="on")


def test_without_examples_no_network_is_asked_for(field, monkeypatch):
    monkeypatch.setattr(patches, "load_network", None)
    assert not classify(field.image).notes
    assert not classify(field.image, classes_by="texture").notes


def test_a_model_with_tokens_is_saved_and_does_without_them_offline(field, online, monkeypatch):
    result = classify(field.image, examples=field.examples())
    model = PixelModel.from_json(result.model.to_json())
    assert model.lesson.weights["DINOv2"] > 0
    assert "DINOv2" in result.methods
    assert np.array_equal(model.apply(field.image).labels, result.labels)
    monkeypatch.undo()
    offline = model.apply(field.image)
    assert "filters alone were used" in offline.notes[0]
    assert field.recall(offline.labels) > 0.85
    assert field.recall(offline.taught(field.dab(*field.centres[1]) * 4).labels) > 0.85


def test_tiles_fade_into_each_other_wherever_blocks_are_cut(online):
    ramp = np.linspace(0, 1, 1500)[None].repeat(70, axis=0)
    result = classify(ramp + np.random.default_rng(0).normal(0, 1e-4, ramp.shape), shading="off")
    result.warm_up(Job())
    tokens = result.memory.described.token_map
    whole = np.concatenate(list(tokens.planes(np.s_[0:70, 0:1500])))
    assert np.abs(np.diff(whole[0, 35])).max() < 0.01 * np.ptp(whole[0])
    sent = pickle.loads(pickle.dumps(tokens))
    assert np.allclose(np.concatenate(list(sent.planes(np.s_[10:30, 600:700]))), whole[:, 10:30, 600:700], atol=1e-4)
