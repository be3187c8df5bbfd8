import numpy as np
import pandas as pd
import pytest
from PIL import Image
from typer.testing import CliRunner

from napari_flock import Annotator, FlockError
from napari_flock.cli.main import app

CLASSES = ["a", "b", "c"]


def make(folder, count=240, *, seed=0, spread=0.5, kinds=CLASSES):
    """Images named for their class, with a table of features in which each class is a cloud."""
    folder.mkdir()
    paths = [f"{kinds[number % len(kinds)]}{number}.png" for number in range(count)]
    for number, path in enumerate(paths):
        Image.new("RGB", (1, 1), (number % 256, number // 256, seed)).save(folder / path)
    values = 3 * np.eye(8)[np.arange(count) % len(kinds)] + np.random.default_rng(seed).normal(0, spread, (count, 8))
    pd.DataFrame(values).add_prefix("x").assign(path=paths).to_csv(folder / "x.csv", index=False)
    return Annotator(folder, features=folder / "x.csv")


def sort_pages(annotator, pages, n=30):
    for _ in range(pages):
        annotator.assign({path: path[0] for path in annotator.propose(CLASSES, n=n)})


def is_right(classes):
    return bool(classes) and all(path[0] == name for path, name in classes.items())


@pytest.fixture
def sorted_once(tmp_path):
    with make(tmp_path / "old") as annotator:
        sort_pages(annotator, 1)
        yield annotator


def test_from_names_to_a_training_set(tmp_path):
    with make(tmp_path / "images") as annotator:
        first = annotator.propose(CLASSES, n=30)
        assert list(first.values()) == [None] * 30
        with pytest.raises(FlockError, match="Sort a page first"):
            annotator.predicted_classes(CLASSES)
        annotator.assign({path: path[0] for path in first})
        assert is_right(second := annotator.propose(CLASSES, n=30))
        assert not second.keys() & first.keys()
        assert is_right(predicted := annotator.predicted_classes(CLASSES))
        assert (len(predicted), len(annotator.table())) == (210, 30)
        assert sum(annotator.predict_classes().values()) == 210
        assert annotator.counts()["rate"].tolist() == [1 / 3] * 3
        assert annotator.export_training_set(tmp_path / "set") == 240
        assert {(p.parent.name, p.name[0]) for p in (tmp_path / "set").glob("*/*")} == {(c, c) for c in CLASSES}
        annotator.undo()
        assert annotator.tally("a").undecided == 210


def test_marks_count_in_find_and_in_sort(sorted_once):
    assert {path[0] for path in sorted_once.suggest("b", 20)} == {"b"}
    refused, given = [path for path in sorted_once.predicted_classes() if path[0] == "a"][:2]
    sorted_once.mark("a", yes=[given], no=[refused])
    predicted = sorted_once.predicted_classes()
    assert given not in predicted
    assert predicted[refused] != "a"


def test_an_answer_replaces_a_class_takes_it_away_or_adds_one(sorted_once):
    path = next(path for path, answer in sorted_once.marks("a").items() if answer)
    assert sorted_once.assign({path: "b"}, overwrite=False) == [path]
    assert sorted_once.marks("a")[path]
    sorted_once.assign({path: " new "})
    assert sorted_once.classes == [*CLASSES, "new"]
    assert [sorted_once.marks(name)[path] for name in ("a", "new")] == [False, True]
    sorted_once.assign({path: None})
    assert path in sorted_once.predicted_classes()
    assert "new" not in sorted_once.predicted_classes().values()


def test_labelling_the_rest_replaces_what_each_label_had_predicted(sorted_once):
    sorted_once.predict("a", threshold=0)
    sorted_once.predict("b", threshold=1)
    sorted_once.predict_classes()
    table = sorted_once.table()
    assert len(table) == 240
    assert is_right(dict(zip(table["path"], table["label"], strict=True)))


def test_the_folders_groups_are_the_first_page(tmp_path):
    with make(tmp_path / "images", spread=0.1) as annotator:
        names = annotator.start_from_groups(30)
        annotator.rename_label(names[0], "first")
        page = annotator.propose(n=30)
        assert len(page) == 30
        assert len({(path[0], name) for path, name in page.items()}) == len(names) == 3
        assert "first" in page.values()


def test_the_estimate_covers_the_true_count_and_names_the_confused(tmp_path):
    with make(tmp_path / "images", 600, spread=1.2) as annotator:
        annotator.assign({"a0.png": "a", "b1.png": "b", "c2.png": "c"})
        assert annotator.estimate_mistakes() is None
        sort_pages(annotator, 1)
        annotator.assign({path: path[0] for path in annotator.propose(n=40, at_random=True)})
        estimate, predicted = annotator.estimate_mistakes(), annotator.predicted_classes()
        assert estimate.remaining == len(predicted)
        assert 0 < estimate.wrong.low <= sum(p[0] != name for p, name in predicted.items()) <= estimate.wrong.high < 200
        assert len(estimate.confusions) == 3


def test_more_marks_than_one_expert_takes(tmp_path):
    with make(tmp_path / "images", 1000) as annotator:
        annotator.assign({path: path[0] for path in annotator.paths if not path.endswith("0.png")})
        annotator.save_classes(tmp_path / "model")
        assert is_right(annotator.predicted_classes())
    with make(tmp_path / "new", 30, seed=1) as new:
        assert new.apply_classes(tmp_path / "model") == dict.fromkeys(CLASSES, 10)


def test_saved_classes_go_on_learning_in_another_folder(sorted_once, tmp_path):
    sorted_once.save_classes(tmp_path / "model")
    with make(tmp_path / "new", 80, seed=1, kinds="abcd") as new:
        with pytest.raises(FlockError, match="Apply it as classes"):
            new.apply_label(tmp_path / "model")
        assert sum(new.apply_classes(tmp_path / "model").values()) == 80
        assert {path[0] for path in new.suggest("b", 15)} == {"b"}
        new.assign({"d3.png": "d", "d7.png": "d", "d11.png": "d"})
        assert is_right(new.predicted_classes())


def test_labels_that_were_applied_one_by_one_can_be_sorted(sorted_once, tmp_path):
    with make(tmp_path / "new", 90, seed=1) as new:
        for name in CLASSES:
            sorted_once.save_label(name, tmp_path / name)
            new.apply_label(tmp_path / name)
        assert is_right(new.predicted_classes(CLASSES))


def test_the_commands(sorted_once, tmp_path):
    make(new := tmp_path / "new", 30, seed=1).close()
    for words, expected in (
        (["sort", sorted_once.folder], "of the other 210 would be wrong"),
        (["save-classes", sorted_once.folder, "-o", tmp_path / "model"], "Wrote"),
        (["apply-classes", tmp_path / "model", new, "--features", new / "x.csv"], "b: 10"),
        (["export", new, "--training-set", "-o", tmp_path / "set"], "30 files"),
    ):
        assert expected in CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False).output


@pytest.mark.parametrize("count", [1, 2, 5])
def test_a_tiny_folder_and_a_single_class(tmp_path, count):
    with make(tmp_path / "images", count) as annotator:
        assert annotator.start_from_groups()
        assert len(annotator.propose(["a"])) == count
        annotator.assign({"a0.png": "a"})
        assert list(annotator.predicted_classes(["a"]).values()) == ["a"] * (count - 1)
        assert annotator.estimate_mistakes(["a"]) is None


def test_bad_requests_are_refused_and_change_nothing(sorted_once, tmp_path):
    sorted_once.mark("other", yes=list(sorted_once.marks("a")))
    before = sorted_once.next_undo()
    for call, message in (
        (lambda: sorted_once.propose("abc"), "list of names"),
        (lambda: sorted_once.propose([]), "list of names"),
        (lambda: sorted_once.propose(["a", "other"]), "more than one"),
        (lambda: sorted_once.predicted_classes(["a", "other"]), "more than one"),
        (lambda: sorted_once.assign({"a0.png": "a", "gone.png": "b"}), "gone.png"),
        (lambda: sorted_once.predicted_classes(["a", "z"]), "no label “z”"),
        (lambda: sorted_once.export_training_set(tmp_path / "set", classes=["a", "other"]), "one class"),
    ):
        with pytest.raises(FlockError, match=message):
            call()
    assert sorted_once.next_undo() == before


def test_a_class_with_no_example_is_named_and_raises_the_estimate(sorted_once):
    before = sorted_once.estimate_mistakes()
    sorted_once.add_classes([*CLASSES, "rare"])
    after = sorted_once.estimate_mistakes()
    assert after.wrong.high > before.wrong.high
    assert "No example yet of: rare." in str(after)


def classes_of(annotator, path):
    table = annotator.table()
    return table.loc[table["path"] == path, "label"].tolist()


def test_undo_and_redo_in_two_windows_leave_one_class(tmp_path):
    with make(tmp_path / "images", 9) as one, Annotator(one.folder) as other:
        one.add_classes(CLASSES)
        one.assign({"a0.png": "a"})
        one.undo()
        other.assign({"a0.png": "b"})
        one.redo()
        assert classes_of(one, "a0.png") == classes_of(other, "a0.png") == ["b"]
        one.assign({"a0.png": "c"})
        other.assign({"a0.png": "a"})
        one.undo()
        assert classes_of(one, "a0.png") == ["a"]
        other.assign({"a0.png": None})
        assert classes_of(one, "a0.png") == []


def test_a_class_that_another_window_has_used_cannot_be_undone(sorted_once):
    with Annotator(sorted_once.folder) as other:
        sorted_once.add_classes([*CLASSES, "d"])
        other.assign({"a0.png": "d"})
    with pytest.raises(FlockError, match="has since worked on “d”"):
        sorted_once.undo()


def test_merged_classes_go_on_from_all_that_was_saved_of_them(sorted_once, tmp_path):
    sorted_once.save_classes(tmp_path / "model")
    with make(tmp_path / "new", 90, seed=1) as new:
        new.apply_classes(tmp_path / "model")
        new.merge_labels("a", into="b")
        new.rename_label("b", "ab")
        assert new.tally("ab").predicted_yes == 60
        assert new.predict_classes() == {"ab": 60, "c": 30}
        assert {path[0] for path in new.suggest("ab", 60)} == {"a", "b"}


def test_merging_leaves_no_marks_on_the_images_of_a_third_class(sorted_once):
    path = next(path for path, answer in sorted_once.marks("c").items() if answer)
    sorted_once.merge_labels("a", into="b")
    sorted_once.assign({path: None})
    assert path not in sorted_once.marks("b")


def test_the_counts_of_some_classes_are_those_that_stand(sorted_once, tmp_path):
    sorted_once.predict_classes()
    counts = sorted_once.predict_classes(["a", "b"])
    assert {name: sorted_once.tally(name).predicted_yes for name in CLASSES} == counts | {"c": 0}
    sorted_once.save_classes(tmp_path / "model")
    with make(tmp_path / "new", 30, seed=1) as new:
        new.assign({"a0.png": "a", "b1.png": "other"})
        assert new.apply_classes(tmp_path / "model") == {"a": 9, "b": 9, "c": 10}


def test_a_replaced_image_gets_no_class_until_a_person_gives_one(sorted_once, tmp_path):
    sorted_once.assign({"a0.png": "b"})
    Image.new("RGB", (2, 2)).save(sorted_once.folder / "a0.png")
    sorted_once.index()
    assert "a0.png" not in sorted_once.predicted_classes()
    sorted_once.predict_classes()
    words = ["export", sorted_once.folder, "--training-set", "-o", tmp_path / "set"]
    output = CliRunner().invoke(app, list(map(str, words))).output
    assert "239 files" in output
    assert "Images with no class: 1." in output


def test_odd_names_stay_apart_in_folders_tables_and_saved_classes(tmp_path):
    odd = dict(zip("abcdefg", ["../up", "T/B", "t_b", "=1+1", "<b>x</b>.", "NUL", "a, b; c"], strict=True))
    with make(tmp_path / "old", 70, kinds="abcdefg") as old, make(tmp_path / "new", 14, kinds="abcdefg") as new:
        old.assign({path: odd[path[0]] for path in old.paths})
        old.export_training_set(tmp_path / "set")
        assert sorted("".join({p.name[0] for p in place.iterdir()}) for place in (tmp_path / "set").iterdir()) == [*odd]
        old.save_classes(tmp_path / "model")
        assert new.apply_classes(tmp_path / "model") == dict.fromkeys(odd.values(), 2)
        old.export_csv(tmp_path / "table.csv")
    with Annotator(tmp_path / "old", tmp_path / "project") as again:
        again.import_csv(tmp_path / "table.csv")
        assert {name: again.tally(name).yes for name in again.labels} == dict.fromkeys(odd.values(), 10)


def test_too_many_classes_and_an_empty_training_set_are_refused(tmp_path):
    with make(tmp_path / "images", 3) as annotator:
        with pytest.raises(FlockError, match="at most 250 classes"):
            annotator.propose(map(str, range(251)))
        assert annotator.labels == []
        annotator.add_classes(CLASSES)
        with pytest.raises(FlockError, match="No image has a class"):
            annotator.export_training_set(tmp_path / "set")


def test_one_class_is_counted_as_it_stands_among_its_rivals(sorted_once):
    sorted_once.predict_classes()
    assert sorted_once.predict("a", threshold=0) == sorted_once.tally("a").predicted_yes < 100


def test_imported_classes_are_sorted_on_by_the_command(tmp_path):
    with make(folder := tmp_path / "images", 90) as annotator:
        annotator.index()
        (tmp_path / "t.csv").write_text("file;class\n" + "".join(f"{p};{p[0]}\n" for p in annotator.paths[::2]))
        annotator.import_csv(tmp_path / "t.csv")
        assert "two classes or more" in str(CliRunner().invoke(app, ["sort", str(folder), "a"]).exception)
        assert "45 images have a predicted class" in CliRunner().invoke(app, ["sort", str(folder)]).output
        assert annotator.counts()["rate"].tolist() == [1 / 3] * 3


@pytest.mark.parametrize("slips", [0, 1])
def test_a_rehearsal_foretells_the_page_and_changes_no_result(sorted_once, slips):
    answers = {path: path[0] for path in sorted_once.propose(n=30)}
    foretold = sorted_once.parts.sorter.rehearse(CLASSES, answers | dict.fromkeys(list(answers)[:slips], "c"), 30)
    sorted_once.assign(answers)
    with Annotator(sorted_once.folder) as fresh:
        assert (page := sorted_once.propose(n=30)) == fresh.propose(n=30)
        assert sorted_once.estimate_mistakes() == fresh.estimate_mistakes()
    assert slips or sorted_once.numbers(page).tolist() == foretold
