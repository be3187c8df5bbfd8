import dask.array as da
import numpy as np
import pytest
from sklearn import metrics

from napari_flock import FlockError, ImageRecord, assess, classify
from napari_flock.analysis.class_map import ClassMap


def named(labels, *names):
    return ClassMap(ImageRecord(np.array([labels]), "YX"), dict(enumerate(names, 1)))


@pytest.mark.parametrize("codes", [(1, 2, 3, 4), (10, 20, 311, 70_000)])
def test_the_figures_are_scikit_learns(codes):
    rng = np.random.default_rng(0)
    reference = rng.choice([0, *codes[:3]], (40, 1500))
    labels = np.where((rng.random(reference.shape) < 0.3) | (reference == 0), rng.choice(codes, (40, 1500)), reference)
    report, true, mapped = (
        assess(da.from_array(labels, 700), reference),
        *(a[reference > 0] for a in (reference, labels)),
    )
    assert report.overall == pytest.approx(metrics.accuracy_score(true, mapped))
    assert report.kappa == pytest.approx(metrics.cohen_kappa_score(true, mapped))
    np.testing.assert_array_equal(report.confusion, metrics.confusion_matrix(true, mapped))
    expected = metrics.precision_recall_fscore_support(true, mapped, zero_division=np.nan)
    np.testing.assert_allclose(report.table[["precision", "recall", "dice", "reference_pixels"]].T, expected)
    np.testing.assert_allclose(report.table[["users_accuracy", "producers_accuracy"]].T, expected[:2])
    np.testing.assert_allclose(report.table["iou"], metrics.jaccard_score(true, mapped, average=None))
    np.testing.assert_array_equal(report.disagreement, reference * (labels != reference))


def test_names_go_before_codes():
    report = assess(named([1, 1, 2, 3], "Open_water", "forest", "cloud"), named([2, 2, 1, 1], "Forest", "open water"))
    assert (report.overall, report.matched_by) == (0.75, "name")
    assert list(report.table["name"]) == ["Forest", "open water", "cloud"]


def test_found_classes_are_matched_by_overlap_and_arrays_are_not():
    truth = np.repeat([3, 1, 2], 30)[:, None] * np.ones(60, int)
    result = classify(np.array([0, 50, 90, 10])[truth] + np.random.default_rng(0).normal(size=truth.shape))
    report = assess(result, truth)
    assert (report.overall, report.matches) == (1, {1: 3, 2: 1, 3: 2})
    assert "matched by overlap" in report.summary()
    assert assess(result.labels, truth).overall == 0
    assert "check that a code means the same" in assess(result.labels, truth).summary()
    assert assess(result, np.minimum(truth, 2)).overall == 1


def test_a_mask_of_lesions_is_scored_against_its_background():
    report = assess(np.array([[0, 1, 1, 1, 0]]), np.array([[0, 0, 1, 1, 1]], bool))
    assert report.table["dice"].tolist() == pytest.approx([0.5, 2 / 3])
    assert report.disagreement.labels.tolist() == [[0, 2, 0, 0, 1]]
    assert assess(np.array([[1, 1, 2, 3, 3]]), np.array([[0, 0, 0, 1, 1]])).overall == 1
    assert assess(np.array([[0, 1, 2, 3, 3]]), np.array([[0, 1, 1, 1, 1]])).overall == 1
    assert "Class 1 is Background" in assess(np.array([[1, 1, 2, 3, 3]]), np.array([[0, 0, 0, 1, 1]])).summary()


def test_taught_and_unlabelled_pixels_are_left_out():
    labels, reference = np.array([[1, 1, 2, 2, 0]]), np.array([[1, 2, 2, 1, 1]])
    report = assess(labels, reference, examples=np.array([[0, 2, 0, 0, 0]]))
    assert (report.pixels, report.overall) == (3, 2 / 3)
    assert "1 pixels that taught" in report.summary()
    assert "would give 50.0%" in report.summary()
    assert report.disagreement.labels.tolist() == [[0, 0, 0, 1, 0]]


@pytest.mark.parametrize(
    ("reference", "options", "cause"),
    [
        ([[1, 2]], {}, "shape"),
        ([[0, 0, 0, 0]], {}, "all 0"),
        ([[0, 0, 1, 2]], {}, "does not overlap"),
        ([[1, 2, 0, 0]], {"examples": np.ones((1, 4), int)}, "taught"),
        ([[1.5, 2, 0, 0]], {}, "whole numbers"),
        ([[1, 2, 0, 0]], {"match": "name"}, "no class name in common"),
    ],
)
def test_bad_references_are_refused(reference, options, cause):
    with pytest.raises(FlockError, match=cause):
        assess(np.array([[1, 2, 0, 0]]), np.array(reference), **options)


def test_numbered_objects_are_refused():
    with pytest.raises(FlockError, match="more than 255"):
        assess(np.ones((20, 20), int), np.arange(400).reshape(20, 20))


def test_numbered_objects_are_refused_also_where_they_are_few():
    with pytest.raises(FlockError, match="numbered objects"):
        assess(np.arange(100).reshape(10, 10) % 2 + 1, np.arange(100).reshape(10, 10))


def test_classes_of_one_name_are_one_class():
    report = assess(named([1, 1, 2, 2], "forest", "sea"), named([1, 3, 2, 3], "Forest", "sea", "forest"))
    assert (report.overall, report.table["reference_pixels"].tolist()) == (0.75, [3, 1])
    assert report.disagreement.labels.tolist() == [[0, 0, 0, 1]]


def test_the_masked_pixels_of_a_reference_are_no_background():
    reference = np.ma.masked_equal(np.array([[1, 0, 0, 255, 255]], np.uint8), 255)
    report = assess(np.array([[1, 1, 0, 1, 0]]), reference)
    assert report.confusion.to_numpy().tolist() == [[1, 1], [0, 1]]
    assert report.disagreement.labels.tolist() == [[0, 2, 0, 0, 0]]
