import numpy as np
import pytest
from scipy import ndimage
from sklearn.metrics import adjusted_rand_score

from napari_flock import PixelModel, classify
from napari_flock.errors import InputError
from napari_flock.pixels.prepare import blocks

TRUTH = np.repeat(np.arange(3), 200)[None].repeat(200, axis=0)


def side_by_side(seed):
    """Fine, coarse and streaked grain of one mean and spread."""
    noise = np.random.default_rng(seed).normal(size=TRUTH.shape)
    grains = [ndimage.gaussian_filter(noise, sigma) for sigma in (0, 1.5, (3, 0))]
    return 100 + 10 * np.choose(TRUTH, [grain / grain.std() for grain in grains])


def agreement(result):
    return adjusted_rand_score(TRUTH.ravel(), np.asarray(result.labels).ravel())


@pytest.fixture(scope="module")
def result():
    return classify(side_by_side(0), classes_by="texture")


def test_textures_that_values_cannot_tell_apart_are_found(result):
    assert agreement(result) > 0.8
    assert agreement(classify(side_by_side(0))) < 0.1
    assert result.estimated_table["pixels"].to_numpy() == pytest.approx(result.table["pixels"], rel=0.1)
    assert "texture" in result.methods
    assert np.array_equal(np.unique(result.pyramid()[1]), result.model.codes)


def test_the_model_is_saved_with_every_count_and_leaves_no_seams(result, monkeypatch):
    model = PixelModel.from_json(result.model.to_json())
    assert agreement(model.apply(side_by_side(1))) > 0.8
    assert len(np.unique(result.with_model(model.with_count(2)).labels)) == 2
    assert len(np.unique(result.with_model(model.merged([1, 2])).labels)) == model.n_clusters - 1
    with pytest.raises(InputError, match="Take more classes"):
        model.split(1, result)
    monkeypatch.setattr(blocks, "_PLANE_EDGE", 50)
    assert np.array_equal(result.with_model(result.model.with_count(model.n_clusters)).labels, result.labels)


def test_several_images_share_their_textures():
    model = PixelModel.fit([side_by_side(0), side_by_side(1)], classes_by="texture")
    assert agreement(model.apply(side_by_side(2))) > 0.8


def test_classes_of_texture_are_corrected_like_any_others(result):
    examples = np.zeros_like(TRUTH)
    examples[90:110, 60:140] = 9
    taught = result.taught(examples).labels
    assert (taught[:, :180] == 9).mean() > 0.3
    assert np.array_equal(taught[:, 230:], result.labels[:, 230:])
