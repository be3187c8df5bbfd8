import numpy as np
import pytest

from napari_flock import classify
from napari_flock.errors import InputError
from napari_flock.execution import Job
from napari_flock.pixels.describe.filters import FilterBank
from napari_flock.pixels.editing.session import Session


@pytest.fixture
def session(field):
    return Session(classify(field.image, n_clusters=3))


def test_a_stroke_is_a_step_that_is_undone_and_erased(field, session):
    found, stroke = session.labels.copy(), np.nonzero(field.dab(*field.centres[0]))
    session.rename(4, "rough")
    color = session.classes.color(4)
    session.teach(stroke, 4)
    taught = session.labels.copy()
    assert field.recall(taught) > 0.9
    assert (session.model.names[3], session.model.colors[3]) == ("rough", color)
    assert np.array_equal(session.examples.indices()[0], stroke)
    assert session.measure()["pixels"].tolist() == np.bincount(taught.ravel())[1:].tolist()
    session.undo()
    assert session.examples is None
    assert np.array_equal(session.labels, found)
    session.redo()
    assert np.array_equal(session.labels, taught)
    session.teach(np.s_[:75], 0)
    assert not session.model.is_taught
    assert np.array_equal(session.labels, found)
    assert session.classes.name(4) == "rough"


def test_features_are_computed_once_for_all_strokes(field, session, monkeypatch):
    session.warm_up()
    monkeypatch.setattr(FilterBank, "planes", None)
    session.teach(field.dab(*field.centres[0]), 4)
    session.undo()
    session.teach(field.dab(*field.centres[1]), 4)
    session.teach(field.dab(50, 90), 2)
    assert field.recall(session.labels) > 0.9


def test_pixels_fixed_by_hand_outlast_teaching_and_follow_merges(field, session):
    session.paint(np.s_[140:, :5], 3)
    session.teach(field.dab(*field.centres[0]), 300)
    assert (session.labels[140:, :5] == 3).all()
    session.merge([2, 3])
    assert (session.labels[140:, :5] == 2).all()
    session.paint(field.dab(*field.centres[0]), 1)
    assert session.labels[field.centres[0]] == 300
    assert session.measure()["class"].tolist() == [1, 2, 300]


def test_the_found_classes_can_be_dropped_and_taken_back(field, session):
    session.set_examples(field.examples((5, 6, 0, 0)), alone=True)
    assert set(np.unique(session.labels)) == {5, 6}
    session.set_examples(field.examples((0, 0, 0, 4)), alone=False)
    assert field.recall(session.labels) > 0.9


def test_what_is_in_view_comes_first(field, session):
    shown, view = [], np.s_[10:60, 70:120]
    step = session.teaching([(field.dab(*field.centres[0]), 4)])
    assert session.take(session.drafter(step, view=view, on_view=shown.append)(Job()))
    assert np.array_equal(shown, [session.labels[view]])


def test_lazy_labels_are_taught_too(field):
    session = Session(classify(field.image, n_clusters=3, lazy=True))
    session.teach(field.dab(*field.centres[0]), 4)
    assert field.recall(session.labels.compute()) > 0.9


def test_a_refused_stroke_loses_no_other(field, session):
    session.teach(field.dab(*field.centres[0]), 4)
    before = np.asarray(session.examples)
    for where in (([500], [3]), np.s_[900:910]):
        with pytest.raises(InputError, match="the image"):
            session.teach(where, 1)
    assert np.array_equal(session.examples, before)
    assert len(session.history.past) == 1
