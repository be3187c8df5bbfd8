import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy import ndimage

from napari_flock import classify
from napari_flock.io.image.geometry import Geometry
from napari_flock.io.image.record import ImageRecord
from napari_flock.pixels.describe import stencils
from napari_flock.pixels.describe.scales import Ruler, Scales
from napari_flock.pixels.lesson import grid, weighing
from napari_flock.pixels.lesson.examples import Examples

VALUES = np.random.default_rng(0).normal(size=(2, 4, 9, 11)).astype(np.float32)


@pytest.mark.parametrize("reach", [(1, 0, 0), (0, 2, 0), (0, 0, 4), (0, 0, 16)])
def test_stencils_are_scipys_filters(reach):
    def filtered(taps):
        spaced = np.zeros(2 * max(reach) + 1)
        spaced[:: max(reach)] = taps
        return pytest.approx(ndimage.correlate1d(VALUES, spaced, 1 + np.argmax(reach), mode="nearest"), abs=1e-5)

    assert stencils.blurred(VALUES, [reach]) == filtered([0.25, 0.5, 0.25])
    assert stencils.slope(VALUES, reach) == filtered([-1, 0, 1])
    assert stencils.bend(VALUES, reach) == filtered([1, -2, 1])
    assert stencils.blurred_within_edges(VALUES, np.ones_like(VALUES[:1]), [reach], 1e9) == filtered([1 / 3] * 3)


def test_a_blur_reaches_equally_far_in_real_length():
    record = ImageRecord(np.zeros((21, 41, 41)), "ZYX", geometry=Geometry((2.0, 0.5, 0.5), "mm"))
    point = np.zeros((1, 21, 41, 41), np.float32)
    point[0, 10, 20, 20] = 1
    blur = Scales(np.ones(record.shape, bool), Ruler.of(record).lags(record)).levels(point, 4)[-1][0]
    spreads = [(blur * (at - at.mean()) ** 2).sum() ** 0.5 for at in np.indices(record.shape)]
    assert np.multiply(spreads, record.geometry.spacing) == pytest.approx([3.2] * 3, abs=0.1)


def test_the_classifier_computes_its_formula(field):
    lesson = classify(field.image, examples=field.examples()).model.lesson
    fit, features = lesson.classifier, lesson.sources[0].unpainted.features
    places = fit.metric.place((features - fit.means) * fit.factors.astype(float))
    expected = weighing.likeness(weighing.squared_distances(places, fit.centres)) @ fit.coefficients + fit.offsets
    assert pytest.approx(expected, abs=0.01) == fit.scores(features.T.copy(), np.arange(len(features))).T


def test_scoring_on_a_grid_misses_no_thin_line(field, monkeypatch):
    field.image[31, :50] = field.image[101:140, 21] = 180
    result = classify(field.image, examples=field.examples())
    monkeypatch.setattr(grid, "_ODD", -1.0)
    assert (result.model.apply(field.image).labels != result.labels).sum() < 5
    assert (result.labels[31, :50] != 1).all()


@given(st.data(), array_shapes(max_dims=4, max_side=5))
def test_examples_behave_as_the_array_that_they_stand_for(data, shape):
    array, stroke = (
        data.draw(arrays(np.uint16, shape, elements=st.sampled_from([0, 1, 300]))),
        data.draw(arrays(bool, shape)),
    )
    examples, code = Examples.of(array, shape), data.draw(st.sampled_from([0, 2]))
    if stroke.any():
        examples, array = examples.with_stroke(stroke, code), np.where(stroke, code, array)
    assert np.array_equal(examples, array)
    assert np.array_equal(examples[..., ::2], array[..., ::2])
    assert np.array_equal(examples.indices()[0], np.nonzero(array))
    assert np.array_equal(examples.cells((2,) * len(shape)), np.unique(np.argwhere(array) // 2, axis=0))
