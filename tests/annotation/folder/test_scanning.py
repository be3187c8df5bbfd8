import os

import numpy as np
import pytest
import tifffile

from napari_flock import Annotator, FlockError
from napari_flock.annotation.folder import scanning
from napari_flock.io.pictures import load_picture


def test_any_script_and_case_is_found_and_clutter_is_not(tmp_path, write):
    wanted = ["A.PNG", "a b/deep/er/x.JpEg", "細胞/ü.png"]
    clutter = [".hidden.png", "._A.PNG", ".git/x.png", "Thumbs.db", "notes.txt", "__MACOSX/a.png", "@eaDir/a.png"]
    for name in wanted + clutter:
        write(tmp_path / "f" / name, 0)
    with Annotator(tmp_path / "f") as annotator:
        assert annotator.paths == wanted
        assert annotator.problems == {}


@pytest.mark.skipif(os.name == "nt", reason="needs links and pipes")
def test_links_are_followed_once_and_never_upward(tmp_path, folder, write):
    write(tmp_path / "elsewhere" / "e.png", 50)
    write(tmp_path / "neighbour" / "n.png", 51)
    (folder / "red" / "loop").symlink_to(folder)
    (folder / "alias").symlink_to(folder / "red")
    (folder / "up").symlink_to(tmp_path)
    (folder / "linked").symlink_to(tmp_path / "elsewhere")
    (folder / "self.png").symlink_to("self.png")
    (folder / "broken.png").symlink_to("nowhere")
    os.mkfifo(folder / "pipe.png")
    with Annotator(folder) as annotator:
        assert {path.split("/")[0] for path in annotator.paths} == {"red", "blue", "linked"}
        assert len(annotator.paths) == 17
        assert list(annotator.problems) == ["broken.png", "self.png"]


def test_unusable_files_are_listed_and_the_rest_goes_on(folder, annotator):
    (folder / "empty.png").touch()
    (folder / "text.jpg").write_text("not a picture")
    (folder / "scan.heic").touch()
    tifffile.imwrite(folder / "five.tif", np.ones((5, 12, 12), np.uint8), metadata={"axes": "CYX"})
    with (folder / "huge.tif").open("wb") as file:
        file.truncate(2**30 + 1)
    annotator.index()
    for name, word in {"empty": "empty", "text": "not a", "scan": "Convert", "five": "5 ch", "huge": "limit"}.items():
        assert word in next(why for path, why in annotator.problems.items() if path.startswith(name))
    assert annotator.n_indexed == len(annotator.suggest("x", 100)) == annotator.tally("x").undecided == 16


def test_a_folder_with_no_image_says_so(tmp_path):
    (tmp_path / "a.png").write_text("no")
    with Annotator(tmp_path, features="classic") as annotator, pytest.raises(FlockError, match=r"holds no .*a\.png"):
        annotator.index()
    with pytest.raises(FlockError, match="no folder"):
        Annotator(tmp_path / "absent")


def test_too_many_images_are_refused(annotator, monkeypatch):
    monkeypatch.setattr(scanning, "MAX_IMAGES", 10)
    with pytest.raises(FlockError, match="more than 10 pictures"):
        annotator.scan()


def test_channel_files_count_as_one_image(tmp_path):
    for cell in range(6):
        for channel in (1, 2, 10)[: 2 if cell == 5 else 3]:
            tifffile.imwrite(tmp_path / f"A01_c{cell}_ch{channel}.tif", np.full((9, 9), 100 * channel + cell, "u2"))
    with Annotator(tmp_path) as apart:
        assert apart.looks_split
    with Annotator(tmp_path, features="classic", join_channels=True) as joined:
        joined.index()
        assert joined.paths == [f"A01_c{cell}_ch1.tif" for cell in range(5)]
        assert "[1, 2]" in joined.problems["A01_c5_ch1.tif"]
        assert load_picture(joined.catalogue.listing.files(2))[:, 0, 0].tolist() == [102, 202, 1002]
    with Annotator(tmp_path) as again:
        assert len(again.paths) == 5


def test_a_file_keeps_the_stamp_that_earlier_releases_gave_it(folder):
    with Annotator(folder, features="classic") as annotator:
        listing = annotator.catalogue.listing
    statuses = [(folder / path).stat() for path in listing.paths]
    assert listing.stamps.tolist() == [(s.st_mtime_ns * 31 + s.st_ctime_ns + s.st_size) % 2**56 for s in statuses]
