import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from napari_flock.errors import InputError
from napari_flock.ranking.audit import draw_audit


def answered(audit, fits):
    return audit.estimate({row: fits[row] for row in audit.rows.tolist()})


def test_an_audit_of_everything_is_exact():
    found = answered(draw_audit(range(6), [0.9, 0.8, 0.7, 0.6, 0.2, 0.1]), [1, 1, 1, 0, 1, 0])
    assert (found.precision, found.unfound, found.missed) == ((0.75,) * 3, (4,) * 3, (1,) * 3)


def test_the_order_is_blind_and_both_sides_are_sampled():
    scores = np.linspace(0, 0.52, 10_000)
    audit = draw_audit(np.arange(10_000), scores, random_state=0)
    assert len(set(audit.rows)) == 100
    assert (scores[audit.rows] > 0.5).sum() == 40
    assert abs(np.corrcoef(scores[audit.rows], np.arange(100))[0, 1]) < 0.3


@pytest.mark.parametrize(("slope", "floor"), [(10, 0), (30, 0), (10, 0.01), (0, 0)])
def test_intervals_cover_the_truth(slope, floor):
    rng = np.random.default_rng(0)
    scores = rng.beta(1, 4, 3000)
    fits = rng.random(3000) < floor + 1 / (1 + np.exp(-slope * (scores - 0.5)))
    truth = {"precision": fits[scores > 0.5].mean(), "unfound": fits.sum(), "missed": fits[scores <= 0.5].sum()}
    found = [answered(draw_audit(np.arange(3000), scores, random_state=seed), fits) for seed in range(100)]
    for name, value in truth.items():
        estimates, low, high = np.array([getattr(estimate, name) for estimate in found]).T
        assert np.mean((low <= value) & (value <= high)) >= 0.9
        assert estimates.mean() == pytest.approx(value, rel=0.2)


@given(
    scores=st.lists(st.sampled_from([0, 0.2, 0.5, 0.7, 1]), min_size=1, max_size=300),
    size=st.sampled_from([2, 3, 40, 100]),
    seed=st.integers(0, 99),
)
def test_any_audit_is_consistent_with_what_was_seen(scores, size, seed):
    audit = draw_audit(np.arange(len(scores)) + 10, scores, size=size, random_state=seed)
    assert len(set(audit.rows)) == len(audit.rows) == min(size, len(scores))
    answers = {row: row % 3 == 0 for row in audit.rows.tolist()[::2]}
    found, hits = audit.estimate(answers), sum(answers.values())
    assert hits <= found.unfound.low <= found.unfound.value <= found.unfound.high <= len(scores) - len(answers) + hits
    assert (found.precision is None) == (max(scores) <= 0.5)


def test_bad_requests_are_named():
    with pytest.raises(InputError, match="no unmarked images"):
        draw_audit([], [])
    with pytest.raises(InputError, match="one score for each row"):
        draw_audit([1, 2], [0.5])
    with pytest.raises(InputError, match="has an answer"):
        draw_audit([1, 2], [0.5, 0.6]).estimate({})
