import pytest

from napari_flock import Annotator, FlockError
from napari_flock.annotation.project.statuses import Status
from napari_flock.io.pictures import load_picture

REDS = {f"red/{number}.png" for number in range(8)}


@pytest.fixture
def trained(annotator):
    annotator.mark("red", yes=["red/0.png", "red/1.png"], no=["blue/0.png", "blue/1.png"])
    return annotator


def test_pages_hold_only_unmarked_images_in_every_mode(trained):
    assert set(trained.suggest("red", 6)) == REDS - {"red/0.png", "red/1.png"}
    for mode in ("likeliest", "uncertain", "unexplored"):
        page = trained.suggest("red", 100, mode=mode, exclude=["red/7.png"])
        assert sorted(page) == sorted(set(trained.paths) - set(trained.marks("red")) - {"red/7.png"})
    with pytest.raises(FlockError, match="mode"):
        trained.suggest("red", mode="best")


def test_with_no_example_the_page_is_varied_and_no_label_is_made(annotator):
    assert {path.split("/")[0] for path in annotator.suggest("new", 4)} == {"red", "blue"}
    assert annotator.labels == []


def test_like_takes_a_path_a_file_or_pixels(annotator, tmp_path, write):
    write(tmp_path / "outside.png", 300, (170, 0, 0))
    for like in ("red/3.png", tmp_path / "outside.png", load_picture(tmp_path / "outside.png")):
        assert set(annotator.suggest("x", 4, like=like)) <= REDS


def test_predictions_are_kept_apart_never_train_and_give_way_to_marks(trained, folder):
    scores = trained.scores("red")
    assert list(scores.near(0.5, 4).values()) == sorted(scores.values, reverse=True)[4:8]
    assert trained.predict("red") == scores.above(0.5) == 6
    assert len(trained.marks("red")) == 4
    assert trained.predictions("red") == {p: p in REDS for p in trained.paths if p not in trained.marks("red")}
    with Annotator(folder) as again:
        assert (again.scores("red").values == scores.values).all()
    trained.mark("red", no=["red/5.png"])
    trained.predict("red", threshold=0)
    assert trained.marks("red")["red/5.png"] is False
    assert trained.tally("red") == (0, 0, 11, 3, 2, 0)
    trained.clear_predictions("red")
    assert trained.predictions("red") == {}


def test_of_exclusive_labels_the_higher_score_wins(trained):
    trained.mark("blue", yes=["blue/0.png", "blue/1.png"])
    trained.set_exclusive(["red", "blue"])
    for label in ("red", "blue"):
        trained.predict(label, threshold=0)
    assert sorted(trained.table()["path"]) == trained.paths
    assert all(path.startswith(label) for path, label in trained.table()[["path", "label"]].to_numpy())


def test_accepting_a_group_marks_the_seen_predicts_the_rest_and_is_one_action(trained):
    group = trained.groups("red")[0]
    assert set(group.examples) | set(group.members) <= REDS
    seen, before = group.members[0], trained.tally("red")
    assert trained.accept_group("red", group, answers={seen: True}) == len(group.members) - 1
    assert trained.marks("red")[seen]
    assert trained.predictions("red") == dict.fromkeys(group.members[1:], True)
    assert not set(trained.suggest("red", 3)) & set(group.members)
    trained.undo()
    assert trained.tally("red") == before


def test_a_wrong_mark_is_doubted_first(annotator):
    annotator.mark("red", yes=[*REDS - {"red/7.png"}, "blue/7.png"], no=[f"blue/{n}.png" for n in range(7)])
    assert annotator.doubted("red")[0] == "blue/7.png"
    assert len(annotator.doubted("red")) == 15


def test_an_audit_of_everything_leaves_nothing_unfound(trained):
    sample = trained.audit("red", random_state=0)
    estimate = sample.estimate({path: path in REDS for path in sample.paths})
    assert estimate.precision == (1, 1, 1)
    assert estimate.unfound == estimate.missed == (0, 0, 0)


def test_browsing(trained):
    def found(**options):
        return [trained.paths[file] for file in trained.browse("red", **options)]

    assert found(status=Status.NO) == ["blue/0.png", "blue/1.png"]
    assert found(subfolder="red", text="3.PN") == ["red/3.png"]
    assert found(subfolder="re") == []
    assert trained.catalogue.subfolders == ["blue", "red"]


def test_a_saved_label_predicts_in_another_folder(trained, tmp_path, write):
    trained.save_label("red", tmp_path / "red.flocklabel")
    for number, colour in enumerate([(170, 0, 0), (170, 0, 0), (0, 0, 170)]):
        write(tmp_path / "other" / f"{number}.png", 400 + number, colour)
    with Annotator(tmp_path / "other") as other:
        other.mark("red", no=["1.png"])
        assert other.apply_label(tmp_path / "red.flocklabel") == ("red", 1)
        assert (other.predictions("red"), other.marks("red")) == ({"0.png": True, "2.png": False}, {"1.png": False})
        (tmp_path / "cut.flocklabel").write_bytes((tmp_path / "red.flocklabel").read_bytes()[:-9])
        with pytest.raises(FlockError, match="damaged"):
            other.apply_label(tmp_path / "cut.flocklabel")
