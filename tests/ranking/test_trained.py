from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from napari_flock.errors import InputError
from napari_flock.features.archive import pack, unpack
from napari_flock.ranking.classifier import SCORINGS
from napari_flock.ranking.ranker import Ranker
from napari_flock.ranking.space import Space
from napari_flock.ranking.trained import TrainedLabel


@pytest.fixture(params=SCORINGS)
def ranker(request, groups):
    fits = groups[1][:300] < 2
    ranker = Ranker(Space.build(groups[0][:600], scene=slice(10, 30)), scoring=request.param)
    ranker.classifier.set_params(expert_size=128)
    return ranker.fit(np.flatnonzero(fits), np.flatnonzero(~fits))


def test_a_saved_label_scores_as_before_and_works_on_other_images(groups, ranker):
    label = TrainedLabel.from_bytes(ranker.trained().to_bytes())
    np.testing.assert_allclose(label.scores(groups[0][:600]), ranker.scores(), atol=1e-4)
    least = 0.99 if ranker.classifier.scoring == "kernel" else 0.8
    assert roc_auc_score(groups[1][600:] < 2, label.scores(groups[0][600:])) > least
    with pytest.raises(InputError, match="Expected 40 features"):
        label.scores(np.zeros((2, 39)))


CHANGES = [
    lambda array: array[:-1],
    lambda array: array[..., :-1],
    lambda array: array[None],
    lambda array: array[:0],
    lambda array: array.ravel(),
    lambda array: -array,
    lambda array: array * 0,
    lambda array: array + 10**9,
    lambda array: array * np.nan,
    lambda array: array > 0,
]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_label_with_any_array_changed_is_refused_or_scores(groups, ranker):
    header, arrays = unpack("trained label", ranker.trained().to_bytes(), newest=2)
    refused = 0
    for name in arrays:
        for change in CHANGES:
            try:
                label = TrainedLabel.from_bytes(pack("trained label", header, arrays | {name: change(arrays[name])}))
                scores = label.scores(groups[0][:5])
            except InputError:
                refused += 1
            else:
                assert ((scores >= 0) & (scores <= 1)).all(), name
    assert refused > 5 * len(arrays)


@pytest.mark.parametrize("data", [b"", b"\x80\x04N.", b"\xff" * 64, pack("trained label", {"scoring": "eval"}, {})])
def test_other_bytes_are_refused(data):
    with pytest.raises(InputError, match="not a saved trained label"):
        TrainedLabel.from_bytes(data)


def test_a_stored_label_of_version_2_scores_as_it_did():
    folder = Path(__file__).parents[1] / "fixtures" / "vectors-v2"
    label = TrainedLabel.from_bytes((folder / "scene-label").read_bytes())
    with np.load(folder / "scene-scores.npz") as case:
        np.testing.assert_allclose(label.scores(case["features"]), case["scores"], atol=1e-4)
    assert label.embedding.scene == slice(3, 6)
