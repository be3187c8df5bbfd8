import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit

from napari_flock import HierarchicalClassifier
from napari_flock.errors import InputError
from napari_flock.ranking.linear import best
from napari_flock.ranking.ranker import MODES, Ranker
from napari_flock.ranking.space import Space


def taught(space, fits, count, **options):
    return Ranker(space, **options).fit(np.flatnonzero(fits[:count]), np.flatnonzero(~fits[:count]))


def test_the_ranker_is_the_classifier(groups, space):
    features, fits = groups[0], groups[1] < 2
    ranker = taught(space, fits, 100)
    assert isinstance(ranker.classifier, HierarchicalClassifier)
    np.testing.assert_allclose(ranker.scores(), expit(ranker.classifier.decision_function(features)), atol=1e-4)
    fresh = HierarchicalClassifier().fit(features, np.where(np.arange(1200) < 100, fits, -1))
    np.testing.assert_allclose(ranker.scores(), fresh.predict_proba(features)[:, 1], atol=1e-3)


def test_one_example_finds_its_group(groups, space):
    assert (groups[1][Ranker(space).fit([0]).page(50)] == groups[1][0]).all()


def test_the_published_scoring_ranks_by_the_papers_confidence(groups, space):
    ranker = taught(space, groups[1] < 2, 100, scoring="published")
    confidence = ranker.classifier.confidence(groups[0])
    np.testing.assert_allclose(confidence[ranker.page(20)], np.sort(confidence[100:])[::-1][:20], rtol=1e-4)


def test_with_no_example_the_page_spans_the_folder(groups, space):
    assert len(set(groups[1][Ranker(space).page(12)])) == 12


def test_unexplored_goes_where_no_mark_is(groups, space):
    truth = groups[1]
    ranker = Ranker(space).fit(np.flatnonzero(truth == 0)[:5], np.flatnonzero((truth > 0) & (truth < 8))[:100])
    assert sorted(truth[ranker.page(4, "unexplored")]) == [8, 9, 10, 11]


def test_likeliest_and_uncertain_follow_the_scores(groups, space):
    ranker = taught(space, groups[1] < 2, 60)
    scores = ranker.scores()[60:]
    np.testing.assert_allclose(ranker.scores(ranker.page(9)), np.sort(scores)[::-1][:9], atol=1e-5)
    np.testing.assert_allclose(
        abs(ranker.scores(ranker.page(9, "uncertain")) - 0.5), np.sort(abs(scores - 0.5))[:9], atol=1e-5
    )


@settings(max_examples=10)
@given(
    marks=st.dictionaries(st.integers(0, 1199), st.booleans(), max_size=30),
    mode=st.sampled_from(MODES),
    n=st.sampled_from([0, 7, 5000]),
)
def test_pages_hold_only_open_rows_and_ignore_history(space, marks, mode, n):
    yes, no = ([row for row, fits in marks.items() if fits == answer] for answer in (True, False))
    limits = {"exclude": np.arange(0, 1200, 3), "among": np.arange(1200) < 400}
    page = Ranker(space).fit(yes, no).page(n, mode, **limits).tolist()
    allowed = {row for row in range(400) if row % 3 and row not in marks}
    assert len(page) == len(set(page) & allowed) == min(n, len(allowed))
    assert Ranker(space).fit([5, 6], [7]).fit(yes[::-1], no[::-1]).page(n, mode, **limits).tolist() == page


@pytest.mark.parametrize("mode", MODES)
def test_ties_do_not_follow_row_order(mode):
    page = Ranker(Space.build(np.ones((500, 4)))).fit([0]).page(100, mode)
    assert 200 < page.mean() < 300
    assert abs(np.corrcoef(page, np.arange(100))[0, 1]) < 0.3


def test_sub_concepts_list_examples_and_predicted_members(groups, space):
    truth = groups[1]
    ranker = taught(space, truth < 3, 150)
    concepts = ranker.sub_concepts()
    assert sorted(truth[concept.examples[0]] for concept in concepts) == [0, 1, 2]
    for concept in concepts:
        rows = np.flatnonzero(truth == truth[concept.examples[0]])
        assert sorted(concept.examples) == rows[rows < 150].tolist()
        assert sorted(concept.members) == rows[rows >= 150].tolist()
        assert (np.diff(ranker.scores(concept.members)) < 1e-5).all()
    assert Ranker(space).sub_concepts() == []


@pytest.mark.parametrize("expert_size", [768, 128])
def test_wrong_marks_are_survived_and_doubted(groups, space, expert_size):
    fits = groups[1] < 3
    answers, wrong = fits.copy(), np.arange(0, 400, 20)
    answers[wrong] ^= True
    ranker = Ranker(space)
    ranker.classifier.set_params(expert_size=expert_size)
    ranker.fit(np.flatnonzero(answers[:400]), np.flatnonzero(~answers[:400]))
    assert np.mean((ranker.scores() > ranker.THRESHOLD) == fits) > 0.98
    assert sorted(ranker.doubted(20)) == wrong.tolist()
    assert not len(taught(space, fits, 400).doubted())


def test_the_shortlist_gives_nearly_the_exact_page():
    rng = np.random.default_rng(0)
    truth = rng.integers(30, size=40_000)
    space = Space.build(rng.normal(size=(30, 16))[truth] + 0.8 * rng.normal(size=(40_000, 16)))
    ranker = taught(space, truth < 3, 1500)
    scores = ranker.scores()[1500:]
    for mode, merit in (("likeliest", scores), ("uncertain", -abs(scores - 0.5))):
        assert np.isin(ranker.page(100, mode), 1500 + best(merit, 100)).mean() >= 0.95
    assert sum(len(concept.members) for concept in ranker.sub_concepts()) >= 0.99 * (scores > 0.5).sum()


def test_bad_requests_are_named(space):
    ranker = Ranker(space)
    for request, message in [
        (lambda: ranker.fit([1], [1]), "Row 1 is marked both"),
        (lambda: ranker.fit([1200]), "from 0 to 1,199"),
        (lambda: ranker.page(5, "random"), "likeliest, uncertain, unexplored"),
        (ranker.scores, "no example yet"),
        (ranker.trained, "no example yet"),
    ]:
        with pytest.raises(InputError, match=message):
            request()
