import os
import shutil
from contextlib import contextmanager

import pytest

from napari_flock import Annotator, FlockError


@pytest.fixture
def colleague(folder, monkeypatch, user_data):
    """Opens the folder as one who may not write in it. Permissions do not bind root, so the answer is given."""
    access = os.access

    def writable(path, mode, **options):
        return access(path, mode, **options) and (mode != os.W_OK or str(user_data) in str(path))

    @contextmanager
    def opened():
        with monkeypatch.context() as patch:
            patch.setattr(os, "access", writable)
            with Annotator(folder) as annotator:
                yield annotator

    return opened


def mark(folder, label="x", **answers):
    with Annotator(folder) as annotator:
        annotator.mark(label, **answers)


def test_a_private_copy_keeps_up_with_the_real_project_and_keeps_its_own_work(folder, colleague):
    mark(folder, yes=["red/0.png", "red/1.png"])
    mark(folder, yes=["red/2.png"])
    with colleague() as copy:
        copy.mark("x", no=["blue/0.png", "red/1.png"])
    (folder / "red/0.png").rename(folder / "red/renamed.png")
    with Annotator(folder) as real:
        real.undo()
        real.mark("x", yes=["red/renamed.png", "red/3.png"], no=["blue/1.png"])
        real.rename_label("x", "y")
    expected = {
        "red/renamed.png": True,
        "red/3.png": True,
        "red/1.png": False,
        "blue/0.png": False,
        "blue/1.png": False,
    }
    for _ in range(2):
        with colleague() as copy:
            assert (copy.labels, copy.marks("y"), copy.flagged(), copy.other_projects()) == (["y"], expected, {}, [])


def test_a_copy_that_was_started_before_the_real_project_follows_it(folder, colleague):
    with colleague() as copy:
        copy.mark("x", yes=["red/0.png"])
    with Annotator(folder, folder / ".napari-flock") as real:
        real.mark("x", no=["blue/0.png"])
    with colleague() as copy:
        assert copy.marks("x") == {"red/0.png": True, "blue/0.png": False}


def test_once_it_can_be_written_the_real_project_opens_and_offers_the_private_marks(folder, colleague):
    mark(folder, yes=["red/0.png"])
    with colleague():
        pass
    with Annotator(folder) as real:
        assert (real.project, real.notes()) == (folder / ".napari-flock", [])
    with colleague() as copy:
        copy.mark("x", no=["blue/0.png"])
    with Annotator(folder) as real:
        assert str(copy.project) in real.notes()[0]
        assert real.import_project(real.other_projects()[0].project).marks == 1
        assert (real.marks("x"), real.notes()) == ({"red/0.png": True, "blue/0.png": False}, [])


def test_another_folder_at_the_same_path_has_nothing_of_the_old_copy(folder, colleague, write):
    mark(folder, yes=["red/0.png"])
    with colleague() as copy:
        copy.mark("x", yes=["red/1.png"])
    shutil.rmtree(folder)
    write(folder / "red" / "0.png", 999)
    mark(folder, "other", no=["red/0.png"])
    with colleague() as copy:
        assert copy.labels == ["other"]
        copy.add_label("mine")
    with colleague() as copy:
        assert copy.labels == ["other", "mine"]


def test_folders_above_and_below_say_where_the_marks_are_and_import_them(folder, tmp_path):
    with Annotator(folder) as annotator:
        annotator.mark("a", yes=["red/0.png", "red/1.png"])
        annotator.mark("b", yes=["red/2.png"], no=["red/3.png"])
        annotator.set_exclusive(["a", "b"])
    before = (folder / ".napari-flock/marks.sqlite").read_bytes()
    (folder / "red/1.png").rename(folder / "red/one.png")
    with Annotator(folder / "blue") as unmarked:
        assert unmarked.notes() == []
    for place, start in ((tmp_path, "images/red/"), (folder / "red", "")):
        with Annotator(place, tmp_path / f"project {place.name}") as other:
            assert [note.startswith(f"{folder} has a project") for note in other.notes()] == [True]
            assert other.import_project(folder).skipped.empty
            assert other.marks("a") == {f"{start}0.png": True, f"{start}one.png": True, f"{start}2.png": False}
            assert other.notes() == []
    assert (folder / ".napari-flock/marks.sqlite").read_bytes() == before
    mark(folder, "a", yes=["red/5.png"])
    with Annotator(folder / "red", tmp_path / "project red") as other:
        assert len(other.other_projects()) == 1
        with pytest.raises(FlockError, match="not another project"):
            other.import_project(tmp_path / "absent")


def test_marks_on_other_content_come_in_flagged(folder, write):
    mark(folder / "red", yes=["0.png"])
    write(folder / "red" / "0.png", 999)
    with Annotator(folder) as parent:
        parent.import_project(folder / "red" / ".napari-flock" / "marks.sqlite")
        assert parent.flagged() == {"red/0.png": "changed"}
