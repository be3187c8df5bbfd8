"""Other features and another classifier: with a halo, and with more dimensions than Gaussians take."""

from dataclasses import dataclass

import numpy as np
import pytest
from scipy.ndimage import maximum_filter

from napari_flock import FlockError, PixelModel, classify, synthetic_image
from napari_flock.pixels.classes.parts import Parts
from napari_flock.pixels.model import parts_file
from napari_flock.pixels.prepare import blocks

IMAGE = synthetic_image(3)[0]
LEVELS = np.quantile(maximum_filter(IMAGE, 23), [0.1, 0.5, 0.9]).tolist()


@dataclass(frozen=True)
class Maxima:
    n_features: int

    def halo(self, record):
        return self.n_features - 1

    def of_block(self, values):
        plane = values.corrected()[0]
        return np.array([maximum_filter(plane, 2 * at + 1).ravel() for at in range(self.n_features)], np.float32)

    def of_sample(self, sample, *, denoised):
        return np.tile(sample.patches[:, 0].max(axis=0), (self.n_features, 1))


@dataclass(frozen=True)
class NearestLevel:
    levels: list

    def __len__(self):
        return len(self.levels)

    def write_costs(self, points, start, out):
        out[:] = np.abs(points[-1, start : start + out.shape[1]] - np.array(self.levels)[:, None]) / IMAGE.std()


@pytest.fixture(scope="module")
def replaced():
    found = classify(IMAGE, n_clusters=2, shading="off", smoothing=0)
    return found.with_model(found.model.renamed(1, "Dark").with_parts(Parts(Maxima(12), NearestLevel(LEVELS))))


def test_other_parts_give_the_labels_and_their_probabilities(replaced):
    expected = np.abs(maximum_filter(IMAGE, 23)[..., None] - LEVELS).argmin(axis=-1) + 1
    assert (replaced.labels == expected).mean() > 0.999
    assert (replaced.probabilities().argmax(axis=0) + 1 == expected).mean() > 0.99
    assert replaced.model.names == ("Dark", "Class 2", "Class 3")


def test_edits_act_on_them_and_blocks_leave_no_seams(replaced, monkeypatch):
    model = replaced.model.split(2, replaced).merged([1, 4])
    edited = replaced.with_model(model)
    assert set(edited.labels[replaced.labels == 2]) == {2, 3}
    assert set(edited.labels[replaced.labels != 2]) == {1}
    assert replaced.model.correspondence(model)[[1, 3]].tolist() == [1, 1]
    whole = replaced.with_model(model.with_settings(smoothing=1))
    monkeypatch.setattr(blocks, "_PLANE_EDGE", 48)
    np.testing.assert_array_equal(replaced.with_model(whole.model).labels, whole.labels)


def test_they_are_saved_by_their_kind(replaced, monkeypatch):
    monkeypatch.setitem(parts_file.FEATURE_KINDS, "maxima", (Maxima, lambda fields, _: Maxima(**fields)))
    monkeypatch.setitem(parts_file.CLASSIFIER_KINDS, "level", (NearestLevel, lambda fields, _: NearestLevel(**fields)))
    text = replaced.model.to_json()
    np.testing.assert_array_equal(PixelModel.from_json(text).apply(IMAGE).labels, replaced.labels)
    with pytest.raises(FlockError, match="unknown kind 'minima'"):
        PixelModel.from_json(text.replace("maxima", "minima"))


def test_the_usual_parts_can_stand_in_too(replaced):
    plain = replaced.model.with_count(4)
    again = PixelModel.from_json(replaced.model.with_parts(plain.rule().parts).to_json())
    np.testing.assert_array_equal(again.apply(IMAGE).labels, plain.apply(IMAGE).labels)
