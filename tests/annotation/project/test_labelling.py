import shutil
import tempfile
import threading
from copy import deepcopy
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

from napari_flock import Annotator, FlockError
from napari_flock.annotation.project.statuses import CurrentAnswers, Status

A, B, C, D = (f"red/{number}.png" for number in range(4))


def test_marks_can_be_changed_cleared_undone_and_redone_across_restarts(folder):
    with Annotator(folder) as first:
        first.mark("x", yes=[A, B], no=[C])
        first.mark("x", no=[A], clear=[B])
        assert first.marks("x") == {A: False, C: False}
    with Annotator(folder) as second:
        assert second.undo().title == "Mark 2 for “x”"
        assert second.marks("x") == {A: True, B: True, C: False}
    with Annotator(folder) as third:
        third.redo()
        assert third.marks("x") == {A: False, C: False}
        assert third.redo() is None


def test_a_bad_mark_changes_nothing(annotator):
    for options in ({"yes": [A, "nowhere.png"]}, {"yes": [A], "no": [A]}, {"yes": ["../images/red/0.png"]}):
        with pytest.raises(FlockError):
            annotator.mark("x", **options)
    for name in ("", "  ", "a\0b", "x" * 201, None, "\ud800"):
        with pytest.raises(FlockError, match="name"):
            annotator.mark(name, yes=[A])
    assert annotator.labels == []


def test_paths_may_be_absolute_and_names_are_only_text(annotator, folder):
    name = "'); DROP TABLE marks; -- <b>é"
    annotator.mark(name, yes=folder / A)
    assert annotator.marks(name.replace("é", "e\u0301")) == {A: True}


def test_merging_keeps_every_yes_and_only_a_no_for_both(annotator):
    annotator.mark("oak", yes=[A], no=[B, C, D])
    annotator.mark("pine", yes=[B], no=[A, C])
    annotator.merge_labels("oak", into="pine")
    assert (annotator.labels, annotator.marks("pine")) == (["pine"], {A: True, B: True, C: False})
    annotator.undo()
    assert annotator.marks("oak") == {A: True, B: False, C: False, D: False}


def test_exclusive_labels(annotator):
    annotator.mark("cat", yes=[A, B])
    annotator.mark("dog", yes=[B])
    with pytest.raises(FlockError, match=B):
        annotator.set_exclusive(["cat", "dog"])
    annotator.mark("dog", clear=[B])
    annotator.set_exclusive(["cat", "dog"])
    annotator.mark("dog", yes=[B])
    assert (annotator.marks("cat"), annotator.marks("dog")) == ({A: True, B: False}, {A: False, B: True})
    annotator.mark("cat", no=[A])  # The no for dog was only ever a consequence.
    assert annotator.marks("dog") == {B: True}


def test_two_windows_see_and_keep_each_others_marks(folder):
    with Annotator(folder) as one, Annotator(folder) as two:
        one.mark("x", yes=[A])
        two.mark("x", yes=[B])
        assert one.submit("x", {B: False, C: False}, seen={B: Status.UNDECIDED, C: Status.UNDECIDED}) == [B]
        assert two.marks("x") == {A: True, B: True, C: False}
        assert [bool(one.undo()) for _ in range(3)] == [True, True, False]
        assert one.marks("x") == two.marks("x") == {B: True}
        one.rename_label("x", "y")
        two.mark("y", yes=[D])
        with pytest.raises(FlockError, match="Another window"):
            one.undo()


def test_windows_that_write_at_once_lose_nothing(annotator, folder):
    def work(paths):
        with Annotator(folder) as window:
            for path in paths:
                window.mark("x", yes=[path])

    threads = [threading.Thread(target=work, args=[annotator.paths[start::4]]) for start in range(4)]
    for step in ("start", "join"):
        for thread in threads:
            getattr(thread, step)()
    assert annotator.marks("x") == dict.fromkeys(annotator.paths, True)


LABELS = st.sampled_from("pqr")


class AgainstDictionaries(RuleBasedStateMachine):
    """The reference keeps a whole copy of every state. Files are known by their content, a number."""

    def __init__(self):
        super().__init__()
        self.folder = Path(tempfile.mkdtemp())
        self.names = {number: f"{number}.png" for number in range(4)}
        for number, name in self.names.items():
            (self.folder / name).write_bytes(bytes([number]))
        self.annotator = Annotator(self.folder)
        self.past, self.future = [({}, set())], []

    def teardown(self):
        self.annotator.close()
        shutil.rmtree(self.folder)

    def act(self, allowed, change):
        if not allowed:
            with pytest.raises(FlockError):
                change()
            return deepcopy(self.past[-1])
        change()
        self.past.append(deepcopy(self.past[-1]))
        self.future.clear()
        return self.past[-1]

    def expected(self, label):
        labels, exclusive = self.past[-1]
        rivals = exclusive - {label} if label in exclusive else ()
        return {file: False for rival in rivals for file, yes in labels[rival].items() if yes} | labels[label]

    @rule(label=LABELS, answers=st.dictionaries(st.integers(0, 3), st.sampled_from([True, False, None]), min_size=1))
    def mark(self, label, answers):
        yes, no, clear = ([self.names[f] for f in answers if answers[f] is kind] for kind in (True, False, None))
        labels, exclusive = self.act(True, lambda: self.annotator.mark(label, yes=yes, no=no, clear=clear))
        labels[label] = {f: a for f, a in (labels.get(label, {}) | answers).items() if a is not None}
        for rival in exclusive - {label} if label in exclusive else ():
            labels[rival] = {f: a for f, a in labels[rival].items() if not (a and answers.get(f))}

    @rule(label=LABELS)
    def remove(self, label):
        labels, exclusive = self.act(label in self.past[-1][0], lambda: self.annotator.remove_label(label))
        labels.pop(label, None)
        exclusive.discard(label)

    @rule(names=st.permutations("pqr"))
    def rename(self, names):
        old, new, _ = names
        allowed = old in self.past[-1][0] and new not in self.past[-1][0]
        labels, exclusive = self.act(allowed, lambda: self.annotator.rename_label(old, new))
        if allowed:
            labels[new] = labels.pop(old)
            exclusive ^= {old, new} if old in exclusive else set()

    @rule()
    def make_exclusive(self):
        labels = self.past[-1][0]
        yeses = [file for marks in labels.values() for file, yes in marks.items() if yes]
        if labels:
            _, exclusive = self.act(len(yeses) == len(set(yeses)), lambda: self.annotator.set_exclusive(list(labels)))
            exclusive |= set(labels)

    @rule()
    def undo(self):
        assert (self.annotator.undo() is not None) == (len(self.past) > 1)
        if len(self.past) > 1:
            self.future.append(self.past.pop())

    @rule()
    def redo(self):
        assert (self.annotator.redo() is not None) == bool(self.future)
        if self.future:
            self.past.append(self.future.pop())

    @rule(order=st.permutations(range(5)))
    def restart_with_files_renamed(self, order):
        self.annotator.close()
        for name in self.names.values():
            (self.folder / name).unlink()
        self.names = {number: f"{order[number]}.png" for number in self.names}
        for number, name in self.names.items():
            (self.folder / name).write_bytes(bytes([number]))
        self.annotator = Annotator(self.folder)

    @invariant()
    def agree(self):
        assert sorted(self.annotator.labels) == sorted(self.past[-1][0])
        for label in self.past[-1][0]:
            expected = self.expected(label)
            assert self.annotator.marks(label) == {self.names[file]: yes for file, yes in expected.items()}
            assert np.count_nonzero(self.annotator.statuses(label) == Status.YES) == sum(expected.values())


def test_random_marks_undos_and_restarts_agree_with_a_plain_reference():
    run_state_machine_as_test(AgainstDictionaries, settings=settings(stateful_step_count=30))


def test_the_yeses_of_exclusive_labels_are_those_of_the_full_table_and_cost_linear_time(annotator, monkeypatch):
    random, labels = np.random.default_rng(0), [f"class {number}" for number in range(30)]
    for label in labels:
        annotator.add_label(label)
    annotator.set_exclusive(labels)
    for label in labels:
        scores = random.random(16).astype(np.float32)
        annotator.parts.labelling.store_predictions(label, np.arange(16), scores > 0.7, scores, "Guess")
        yes, no = random.choice(annotator.paths[:10], 2, replace=False).tolist()
        annotator.mark(label, yes=[yes], no=[no, annotator.paths[15]] if random.random() < 0.5 else [no])
    asked, own = [], CurrentAnswers.own
    monkeypatch.setattr(CurrentAnswers, "own", lambda *given, **options: asked.append(1) or own(*given, **options))
    table = annotator.table()
    assert len(asked) <= 4 * len(labels)
    full = annotator.table(full=True)
    assert table.equals(full[full["answer"] == "yes"].drop(columns="answer").reset_index(drop=True))
    assert table["path"].is_unique
    assert set(table["source"]) == {"person", "model"}


def _guess(annotator, label, scores):
    scores = np.array(scores, np.float32)
    annotator.parts.labelling.store_predictions(label, np.arange(len(scores)), scores > 0.5, scores, "Guess")


def test_among_labels_that_cover_a_folder_an_image_has_one_class_or_is_undecided(annotator):
    paths = annotator.paths
    annotator.mark("a", yes=paths[:1], no=paths[6:7])
    annotator.mark("b", yes=paths[15:])
    annotator.set_exclusive(["a", "b"])
    _guess(annotator, "a", [1.0] * 6 + [0.1] * 10)
    assert annotator.tally("a").undecided == 0  # The others may still be a b.
    _guess(annotator, "b", [0.1] * 5 + [1.0, 0.1, 0.1] + [0.9] * 8)
    assert sorted(annotator.table()["path"]) == paths[:6] + paths[8:]  # The tie has one winner.
    assert [annotator.tally(label).undecided for label in "ab"] == [1, 2]
    assert annotator.counts()["rate"].isna().tolist() == [True, False, True, False]
    assert paths[7] not in set(annotator.table(full=True)["path"])


@pytest.mark.parametrize("noes", [([4], [4]), ([4, 5], [6, 7])])
def test_exclusive_labels_that_a_person_has_shown_not_to_cover_the_folder_keep_their_rates(annotator, noes):
    for place, label in enumerate("ab"):
        annotator.mark(label, yes=[annotator.paths[place]], no=[annotator.paths[file] for file in noes[place]])
        _guess(annotator, label, [0.1] * 16)
    annotator.set_exclusive(["a", "b"])
    assert annotator.counts()["rate"].tolist() == [1 / 8, 0, 1 / 8, 0]
