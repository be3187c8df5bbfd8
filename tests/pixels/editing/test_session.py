import threading

import numpy as np
import pytest

from napari_flock import Cancelled, FlockError, Session, classify, find_objects, synthetic_image
from napari_flock.execution import Job
from napari_flock.pixels.editing.history import Step

CORNER = np.s_[:5, :5]


@pytest.fixture(scope="module")
def found():
    return classify(synthetic_image(4)[0], n_clusters=4)


@pytest.fixture
def session(found):
    return Session(found)


def state(session):
    return session.labels.tobytes(), session.model.names, session.model.colors, session.measure().to_csv()


def test_every_edit_is_undone_and_redone(session, found):
    before, states = found.labels.copy(), [state(session)]
    for edit, *arguments in [
        (session.rename, 1, "Water"),
        (session.paint, CORNER, 4),
        (session.merge, [3, 4]),
        (session.paint, np.s_[2:9, 2:9], 6),
        (session.recolor, 6, "#102030"),
        (session.split, 3),
        (session.set_count, 2),
    ]:
        edit(*arguments)
        states.append(state(session))
    assert len(set(states)) == len(states)
    for expected in [*states[-2::-1], states[0]]:
        session.undo()
        assert state(session) == expected
    for expected in [*states[1:], states[-1]]:
        session.redo()
        assert state(session) == expected
    np.testing.assert_array_equal(found.labels, before)


def test_a_new_edit_ends_what_could_be_redone(session):
    session.merge([1, 2])
    session.undo()
    session.rename(2, "Field")
    assert ([step.action for step in session.history.past], session.history.future) == (["rename"], [])
    assert session.result.model.names[1] == "Field"


def test_painted_pixels_follow_their_class_and_come_back(session):
    session.labels[CORNER], session.labels[-1] = 4, 5
    session.rename(5, "Cloud")
    session.set_count(2)
    assert (set(session.labels[CORNER].flat), set(session.labels[-1]), session.classes.name(3)) == ({2}, {3}, "Cloud")
    session.set_count(4)
    assert (set(session.labels[CORNER].flat), set(session.labels[-1])) == ({4}, {5})
    assert session.measure()["pixels"].tolist() == np.bincount(session.labels.ravel())[1:].tolist()


def test_undone_painting_leaves_no_trace(session, found):
    session.paint(np.s_[:], 1)
    session.merge([1, 2])
    session.undo()
    session.undo()
    session.set_count(6)
    np.testing.assert_array_equal(session.labels, found.with_model(session.model).labels)


def test_a_draft_is_not_taken_over_later_painting(session):
    def merge(classes):
        return Step.of_change("merge", lambda model: model.merged([1, 2]), classes)

    draft = session.drafter(merge)(Job())
    session.labels[CORNER] = 0
    session.note_painting()
    assert not session.take(draft)
    assert session.take(session.drafter(merge, draft)(Job()))
    assert (session.model.n_clusters, session.labels[CORNER].any()) == (3, False)


@pytest.mark.parametrize(
    ("edit", "arguments", "message"),
    [
        ("paint", (CORNER, 70000), "from 0 to 65535"),
        ("paint", (np.ones((3, 3), bool), 1), "no pixels of labels of shape"),
        ("merge", ([1, 9],), "no class 9"),
        ("rename", (7, " "), "class name"),
        ("recolor", (7, "red"), "#rrggbb"),
    ],
)
def test_a_refused_edit_changes_nothing(session, edit, arguments, message):
    with pytest.raises(FlockError, match=message):
        getattr(session, edit)(*arguments)
    assert (session.revision, session.history.past) == (0, [])


def test_a_cancelled_edit_changes_nothing(session):
    (cancel := threading.Event()).set()
    with pytest.raises(Cancelled):
        session.edit("smoothing", lambda model: model.with_settings(smoothing=3), cancel=cancel)
    assert (session.model.settings.smoothing, session.history.past) == (1, [])


def test_lazy_labels_are_edited_but_not_painted(found):
    session = Session(found.model.apply(found.record, lazy=True))
    session.merge([1, 2])
    np.testing.assert_array_equal(session.labels, np.array([0, 1, 1, 2, 3])[found.labels])
    with pytest.raises(FlockError, match="cannot be painted"):
        session.paint(CORNER, 1)


def test_a_session_is_measured_with_its_painting_and_names():
    session = Session(classify(np.random.default_rng(0).normal(np.arange(60) // 30 * 50, 2, (40, 60)), n_clusters=2))
    session.paint(np.s_[5:10, 5:10], 7)
    session.rename(7, "dust")
    assert find_objects(session, "dust").table["pixels"].tolist() == [25]


def test_pixels_fixed_while_there_were_examples_follow_their_class_once_those_are_gone():
    session = Session(classify(np.random.default_rng(0).normal(np.arange(60) // 20 * 50, 2, (40, 60)), n_clusters=3))
    session.teach(np.s_[20:24, 4:8], 1)
    session.paint(np.s_[0, 0], 3)
    session.teach(np.s_[:], 0)
    session.merge([1, 2])
    assert session.labels[0, [0, 30, 59]].tolist() == [2, 1, 2]
