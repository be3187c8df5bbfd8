import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from napari_flock import Annotator, FlockError
from napari_flock.ranking.trained import TrainedLabel

FIXTURES = Path(__file__).parents[2] / "fixtures"
IMAGES, MODELS = FIXTURES / "label-v1" / "images", FIXTURES / "models-v2"
SCORES = json.loads((MODELS / "scores.json").read_text())


@pytest.fixture
def annotator(tmp_path):
    with Annotator(IMAGES, tmp_path / "project", "classic") as opened:
        yield opened


def test_a_stored_label_gives_the_scores_that_it_gave(annotator):
    assert annotator.apply_label(MODELS / "one.flocklabel") == ("hell é", 2)
    assert annotator.predicted_scores("hell é") == pytest.approx(SCORES["label"], abs=2e-3)


def test_a_stored_label_keeps_its_view_of_the_scene():
    trained = TrainedLabel.from_bytes((MODELS / "scene.trained").read_bytes())
    assert trained.embedding.scene == slice(2, 4)
    vectors = np.linspace(-1, 1, 4)[:, None] * np.tile([1, -1], 6)
    assert trained.scores(vectors) == pytest.approx(SCORES["scene"], abs=2e-3)


def test_stored_classes_give_the_scores_that_they_gave(annotator):
    annotator.apply_classes(MODELS / "three.flockclasses")
    found = annotator.class_of_each()
    assert (found.classes, found.places.tolist()) == (["dunkel", "mittel", "hell é"], [0, 0, 1, 1, 2, 2])
    assert found.scores == pytest.approx(SCORES["classes"], abs=2e-3)


def test_a_project_of_format_2_goes_on_from_its_applied_classes(tmp_path):
    with Annotator(IMAGES, shutil.copytree(FIXTURES / "project-v2", tmp_path / "project")) as annotator:
        assert annotator.classes == ["rest", "hell é"]
        assert annotator.marks("rest") == {"0.tif": True}
        assert annotator.class_of_each().places.tolist() == [0, 0, 0, 0, 1, 1]
        assert list(annotator.predicted_classes().values()) == ["rest"] * 3 + ["hell é"] * 2
        for _ in range(3):
            annotator.undo()
        assert annotator.class_of_each().scores == pytest.approx(SCORES["classes"], abs=2e-3)


def newer(content, part):
    """Return a saved model in which the whole, or a part, has version 99."""
    arrays = safetensors.numpy.load(content)
    if part:
        changed = {part: newer(arrays[part].tobytes(), None)}
    else:
        changed = {"__header__": json.dumps(json.loads(arrays["__header__"].tobytes()) | {"version": 99}).encode()}
    return safetensors.numpy.save(arrays | {name: np.frombuffer(data, "u1") for name, data in changed.items()})


@pytest.mark.parametrize("part", [None, "trained", "extractor"])
def test_newer_classes_are_refused_by_name(annotator, tmp_path, part):
    (tmp_path / "newer").write_bytes(newer((MODELS / "three.flockclasses").read_bytes(), part))
    with pytest.raises(FlockError, match="format version 99"):
        annotator.apply_classes(tmp_path / "newer")
    assert annotator.labels == []
