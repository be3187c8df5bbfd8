import os
import shutil

import pytest

from napari_flock import Annotator, FlockError
from napari_flock.annotation.project import location

MARKS = {"red/0.png": True, "red/1.png": False}


@pytest.fixture
def marked(folder):
    with Annotator(folder, features="classic") as annotator:
        annotator.mark("x", yes=["red/0.png"], no=["red/1.png"])
    return folder


def marks_and_flags(folder):
    with Annotator(folder) as annotator:
        return annotator.marks("x"), annotator.flagged()


@pytest.mark.parametrize("carry", [shutil.move, shutil.copytree])
def test_marks_go_with_their_folder(marked, tmp_path, carry):
    carry(marked, tmp_path / "there")
    assert marks_and_flags(tmp_path / "there") == (MARKS, {})


def test_marks_follow_renamed_files_without_any_cache(marked, write):
    shutil.rmtree(marked / ".napari-flock" / "cache-1", ignore_errors=True)
    (marked / "red").rename(marked / "rot")
    (marked / "rot/1.png").rename(marked / "one.png")
    write(marked / "aaa.png", 99)
    assert marks_and_flags(marked) == ({"rot/0.png": True, "one.png": False}, {})


def test_marks_follow_files_that_swap_names(marked):
    for old, new in (("0", "t"), ("1", "0"), ("t", "1")):
        (marked / f"red/{old}.png").rename(marked / f"red/{new}.png")
    assert marks_and_flags(marked) == ({"red/1.png": True, "red/0.png": False}, {})


def test_a_missing_file_keeps_its_marks(marked, tmp_path):
    (marked / "red/0.png").rename(tmp_path / "away.png")
    assert marks_and_flags(marked) == (MARKS, {"red/0.png": "missing"})
    (tmp_path / "away.png").rename(marked / "back.png")
    assert marks_and_flags(marked) == ({"back.png": True, "red/1.png": False}, {})


def test_identical_files_stay_two_images(marked):
    shutil.copy(marked / "red/0.png", marked / "twin.png")
    with Annotator(marked, features="classic") as annotator:
        annotator.index()
        assert annotator.marks("x") == MARKS
        assert annotator.suggest("x", 1) == ["twin.png"]
    (marked / "red/0.png").unlink()
    assert marks_and_flags(marked) == (MARKS, {"red/0.png": "missing"})


def test_twins_keep_their_own_marks_when_their_folder_is_renamed(tmp_path, write):
    for name in "abc":
        write(tmp_path / "old" / f"{name}.png", 1)
    with Annotator(tmp_path) as annotator:
        annotator.mark("x", yes=["old/c.png"], no=["old/b.png"])
    (tmp_path / "old").rename(tmp_path / "new")
    assert marks_and_flags(tmp_path) == ({"new/c.png": True, "new/b.png": False}, {})


def test_a_replaced_file_is_flagged_until_it_is_marked_again(marked, write):
    write(marked / "red/0.png", 77)
    with Annotator(marked, features="classic") as annotator:
        assert (annotator.marks("x"), annotator.flagged()) == (MARKS, {"red/0.png": "changed"})
        assert annotator.table()["flag"].tolist() == ["changed"]
        with pytest.raises(FlockError, match="at least one"):  # Its mark trains nothing.
            annotator.scores("x")
        annotator.mark("x", yes=["red/0.png"])
        assert annotator.flagged() == {}
        annotator.undo()
    write(marked / "red/0.png", 0, (170, 0, 0))
    assert marks_and_flags(marked) == (MARKS, {})


@pytest.fixture
def read_only(monkeypatch, user_data):
    """Permissions do not bind root, so the answer is given in their place."""
    access = os.access

    def writable(path, mode, **options):
        return access(path, mode, **options) and (mode != os.W_OK or str(user_data) in str(path))

    return lambda: monkeypatch.setattr(os, "access", writable)


def test_a_read_only_folder_has_its_project_elsewhere_and_finds_it_under_another_name(folder, read_only, user_data):
    read_only()
    with Annotator(folder) as annotator:
        annotator.mark("x", yes=["red/0.png"], no=["red/1.png"])
        assert annotator.project.parent == user_data
    assert not (folder / ".napari-flock").exists()
    assert marks_and_flags(folder) == marks_and_flags(folder.rename(folder.with_name("mounted"))) == (MARKS, {})


def test_a_read_only_project_is_carried_on_in_a_copy(marked, read_only):
    before = (marked / ".napari-flock/marks.sqlite").read_bytes()
    read_only()
    with Annotator(marked) as annotator:
        annotator.mark("x", yes=["red/2.png"])
    assert marks_and_flags(marked)[0] == MARKS | {"red/2.png": True}
    assert (marked / ".napari-flock/marks.sqlite").read_bytes() == before


def test_a_chosen_project_can_be_remembered(folder, tmp_path):
    with Annotator(folder, project=tmp_path / "shared") as annotator:
        annotator.mark("x", yes=["red/0.png"], no=["red/1.png"])
    location.remember_project(folder, tmp_path / "shared")
    assert marks_and_flags(folder) == (MARKS, {})
    assert not (folder / ".napari-flock").exists()


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX permissions")
def test_whoever_may_write_in_the_folder_may_write_in_its_project(folder):
    folder.chmod(0o775)
    with Annotator(folder, features="classic") as annotator:
        annotator.index()
    for name in ("", "marks.sqlite", "cache-1"):
        assert (folder / ".napari-flock" / name).stat().st_mode & 0o060 == 0o060
