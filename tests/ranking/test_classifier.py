import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.datasets import make_circles, make_moons
from sklearn.metrics import adjusted_rand_score, f1_score, roc_auc_score
from sklearn.utils.estimator_checks import parametrize_with_checks

from napari_flock import HierarchicalClassifier
from napari_flock.errors import InputError
from napari_flock.ranking.classifier import SCORINGS


@parametrize_with_checks(
    [HierarchicalClassifier(scoring) for scoring in SCORINGS],
    expected_failed_checks=lambda _: {"check_classifiers_classes": "-1 means unmarked, as in LabelPropagation"},
)
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


def marked(fits, count):
    return np.where(np.arange(len(fits)) < count, fits.astype(int), -1)


@pytest.mark.parametrize("n_yes", [1, 3, 50])
def test_yes_alone_is_enough(groups, n_yes):
    features, truth = groups
    marks = np.full(len(truth), -1)
    marks[np.flatnonzero(truth == 4)[:n_yes]] = 1
    model = HierarchicalClassifier().fit(features, marks)
    assert f1_score(truth == 4, model.predict(features)) > 0.9
    np.testing.assert_array_equal(model.predict(features), model.decision_function(features) > 0)


@pytest.mark.parametrize("scoring", SCORINGS)
@pytest.mark.parametrize("count", [1, 2, 20])
def test_nothing_but_yes_marks_still_fits(groups, scoring, count):
    features, truth = groups
    examples = features[truth == 4][:count]
    model = HierarchicalClassifier(scoring).fit(examples, np.ones(count, int))
    assert model.predict(examples).all()
    assert scoring == "published" or roc_auc_score(truth == 4, model.decision_function(features)) > 0.9


@pytest.mark.parametrize("make", [make_moons, make_circles])
def test_curved_classes_in_two_dimensions(make):
    features, fits = make(400, noise=0.03, random_state=0)
    assert HierarchicalClassifier().fit(features, marked(fits, 200)).score(features, fits) > 0.93


def test_sub_concepts_are_the_looks_of_a_label(groups):
    features, truth = groups
    model = HierarchicalClassifier().fit(features, marked(truth < 3, 100))
    assert adjusted_rand_score(truth[truth < 3], model.sub_concept(features[truth < 3])) > 0.95
    assert len(HierarchicalClassifier().fit(features, marked(truth == 0, 200)).tree_.children) == 1


def test_many_marks_are_shared_among_bounded_experts(groups):
    features, truth = groups
    model = HierarchicalClassifier(expert_size=64).fit(features, marked(truth < 3, 900))
    leaves = model.tree_.leaves()
    assert len(model.model_.experts) == len(leaves) > 900 / 64
    assert {len(expert.points) for expert in model.model_.experts} == {64}
    assert sum(leaf.n_yes + leaf.n_no for leaf in leaves) == 900
    assert model.score(features, truth < 3) > 0.99


def test_unmarked_samples_help():
    # Two tight groups hide behind a direction of wide, even spread.
    rng = np.random.default_rng(0)
    fits = np.arange(800) % 2
    hidden = np.column_stack([fits + 0.05 * rng.normal(size=800), 0.5 * rng.normal(size=(800, 9))])
    features = hidden @ np.linalg.qr(rng.normal(size=(10, 10)))[0]
    models = (
        HierarchicalClassifier().fit(features, marked(fits, 6)),
        HierarchicalClassifier().fit(features[:6], fits[:6]),
    )
    helped, alone = (roc_auc_score(fits, model.decision_function(features)) for model in models)
    assert helped > alone + 0.03


@settings(max_examples=8)
@given(factor=st.sampled_from([1e-8, 1, 1e9]), order=st.sampled_from("CF"), scoring=st.sampled_from(SCORINGS))
def test_layout_and_scale_do_not_matter_and_inputs_stay(groups, factor, order, scoring):
    features, marks = groups[0][:200], marked(groups[1][:200] < 2, 60)
    changed = np.array(features * factor, float, order=order)
    changed.flags.writeable = marks.flags.writeable = False
    scores = [HierarchicalClassifier(scoring).fit(each, marks).decision_function(each) for each in (features, changed)]
    np.testing.assert_allclose(*scores, atol=0.02)


@pytest.mark.parametrize(
    ("parameters", "marks", "message"),
    [
        ({}, [0, 0, -1], "at least one yes"),
        ({}, [-1, -1, -1], "at least one yes"),
        ({}, [0, 1, 2], "one classifier for each label"),
        ({"scoring": "best"}, [0, 1, 1], "kernel, published, not 'best'"),
        ({"purity": 2}, [0, 1, 1], "purity must be a number from 0.5 to 1, not 2"),
        ({"blocks": [2, 2]}, [0, 1, 1], "add up to 3"),
    ],
)
def test_bad_input_is_named(parameters, marks, message):
    with pytest.raises(InputError, match=message):
        HierarchicalClassifier(**parameters).fit(np.eye(3), marks)
