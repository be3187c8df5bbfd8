import threading

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from napari_flock import execution
from napari_flock.errors import Cancelled, InputError
from napari_flock.ranking.embedding import WIDTH
from napari_flock.ranking.linear import unit
from napari_flock.ranking.ranker import MODES, Ranker
from napari_flock.ranking.space import MAX_IMAGES, Space


@pytest.mark.parametrize("scene", [None, slice(200, 400)])
def test_rows_are_short_views_of_length_one(scene):
    space = Space.build(np.random.default_rng(0).normal(size=(300, 900)), [600, 290, 10], scene=scene)
    assert space.rows.shape[1] <= WIDTH
    for view in np.split(space.rows, np.cumsum(space.embedding.views)[:-1], axis=1):
        np.testing.assert_allclose(np.linalg.norm(view, axis=1), 1, atol=1e-5)


def test_the_scene_view_keeps_the_angles_of_its_columns_through_saving_and_growing(groups, tmp_path):
    features = groups[0]
    Space.build(features[:500], [30, 10], scene=slice(10, 30)).save(tmp_path / "space")
    space = Space.load(tmp_path / "space").grown(features)
    view = unit(space.rows[:, -space.embedding.views[-1] : -1])
    columns = unit(((features - features.mean(axis=0)) / features.std(axis=0))[:, 10:30])
    np.testing.assert_allclose(view @ view.T, columns @ columns.T, atol=0.02)


@pytest.mark.parametrize("count", [1, 2, 5])
def test_a_few_images_have_a_scene_view_too(groups, count):
    space = Space.build(groups[0][:count], [30, 10], scene=slice(10, 30))
    assert np.isfinite(Ranker(space).fit([0], np.arange(1, count)).scores()).all()


def test_the_core_count_changes_nothing(groups, space, monkeypatch):
    monkeypatch.setattr(execution, "core_count", lambda: 5)
    np.testing.assert_array_equal(Space.build(groups[0]).rows, space.rows)


@given(arrays(np.float32, array_shapes(min_dims=2, max_dims=2, max_side=12), elements=st.floats(width=32)))
def test_any_table_can_be_ranked(features):
    ranker = Ranker(Space.build(features)).fit([0], np.arange(1, len(features) // 2))
    assert np.isfinite(ranker.scores()).all()
    for mode in MODES:
        assert sorted(ranker.page(20, mode)) == list(range(max(1, len(features) // 2), len(features)))


def test_units_gaps_constants_and_wild_values_do_no_harm(groups):
    features, truth = groups[0] * np.logspace(-6, 6, 40), groups[1]
    rng = np.random.default_rng(0)
    features[rng.random(features.shape) < 0.05] = np.nan
    features[rng.integers(1200, size=40), np.arange(40)] = 1e20
    features = np.column_stack([features, np.full(1200, 7), np.full(1200, np.nan)])
    assert (truth[Space.build(features).like(features[0], 80)] == truth[0]).all()


def test_like_is_the_exact_nearest(groups, space):
    expected = np.argsort(-space.rows @ space.rows[5])
    assert space.like(groups[0][5], 10, exclude=[5]).tolist() == expected[1:11].tolist()
    with pytest.raises(InputError, match="Expected 40 features"):
        space.like(np.zeros(3), 1)


def test_growing_keeps_rows_until_the_folder_doubles(groups, space):
    first = Space.build(groups[0][:500])
    grown = first.grown(groups[0][:900])
    np.testing.assert_array_equal(grown.rows[:500], first.rows)
    np.testing.assert_allclose(grown.rows[500:], first.embedding.transform(groups[0][500:900]), atol=1e-5)
    np.testing.assert_array_equal(grown.grown(groups[0]).rows, space.rows)


def test_a_saved_space_ranks_the_same_and_a_cut_one_is_refused(space, tmp_path):
    path = tmp_path / "space"
    space.save(path)
    np.testing.assert_array_equal(*(Ranker(each).fit([1], [2]).scores() for each in (space, Space.load(path))))
    for length in (0, 100, -4, -space.rows[0].nbytes):
        (tmp_path / "cut").write_bytes(path.read_bytes()[:length])
        with pytest.raises(InputError, match="damaged"):
            Space.load(tmp_path / "cut")


def test_building_reports_and_can_be_cancelled(groups):
    shares, cancel = [], threading.Event()
    Space.build(groups[0], progress=lambda share, _: shares.append(share))
    assert (np.diff(shares) > -1e-9).all()
    assert shares[-1] == pytest.approx(1)
    with pytest.raises(Cancelled):
        Space.build(groups[0], progress=lambda *_: cancel.set(), cancel=cancel)


@pytest.mark.parametrize(
    ("shape", "message"), [((MAX_IMAGES + 1, 4), "limit"), ((4, 10_001), "limit"), ((0, 4), "at least one image")]
)
def test_sizes_past_the_limits_are_refused_at_once(shape, message):
    with pytest.raises(InputError, match=message):
        Space.build(np.broadcast_to(np.float32(0), shape))
