import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import tifffile

from napari_flock import Annotator, FlockError
from napari_flock.execution import Job
from napari_flock.features.extractor import Extractor

FORMAT_1 = Path(__file__).parents[2] / "fixtures" / "label-v1"


@pytest.mark.parametrize("kind", ["classic", "published", "words", "table"])
def test_a_label_of_format_1_gives_the_scores_that_it_gave(tmp_path, kind):
    expected = json.loads((FORMAT_1 / "scores.json").read_text())[kind]
    features = FORMAT_1 / "features.csv" if kind == "table" else None
    with Annotator(FORMAT_1 / "images", tmp_path, features) as annotator:
        assert annotator.apply_label(FORMAT_1 / f"{kind}.flocklabel") == ("hell é", sum(s > 0.5 for s in expected))
        assert annotator.table(full=True)["score"].tolist() == pytest.approx(expected, abs=2e-3)


def save(folder, convert=lambda pixels: pixels.astype("u1"), start=0, count=16):
    """Dark pictures with even numbers, and bright ones with odd."""
    folder.mkdir(parents=True)
    for number in range(count):
        pixels = np.random.default_rng(start + number).normal(60 + 120 * (number % 2), 8, (16, 16))
        tifffile.imwrite(folder / f"{number:02}.tif", convert(pixels))
    return folder


def times(factor, dtype="u2"):
    return lambda pixels: (pixels * factor).astype(dtype)


def train(folder):
    with Annotator(folder, features="classic") as annotator:
        annotator.mark("bright", yes=annotator.paths[1::2], no=annotator.paths[::2])
        annotator.save_label("bright", folder / "bright.flocklabel")
    return folder / "bright.flocklabel"


@pytest.mark.parametrize(
    ("trained", "met"),
    [
        (times(1, "u1"), times(257)),
        (times(257), times(1, "u1")),
        (times(16), times(16, "f4")),
        (times(16), times(256)),
        (times(64), times(16)),
        (times(1 / 255, "f4"), times(1, "f4")),
    ],
)
def test_a_saved_label_refuses_another_bit_depth(tmp_path, trained, met):
    label = train(save(tmp_path / "a", trained))
    with Annotator(save(tmp_path / "b", met, 100)) as other:
        with pytest.raises(FlockError, match="bit depth"):
            other.apply_label(label)
        assert other.labels == []
    with Annotator(save(tmp_path / "c", trained, 200)) as alike:
        assert alike.apply_label(label) == ("bright", 8)


def test_a_saved_label_accepts_a_folder_with_nothing_bright_but_not_one_stray_depth(tmp_path):
    label = train(save(tmp_path / "a", times(16)))
    folder = save(tmp_path / "b", lambda pixels: ((pixels - pixels.mean() + 60) * 16).astype("u2"))
    save(folder / "stray", count=1)
    with Annotator(folder) as other:
        with pytest.raises(FlockError, match=r"8-bit images: 1, such as stray/00\.tif"):
            other.apply_label(label)
        other.mark("bright", no=["stray/00.tif"])
        assert other.apply_label(label) == ("bright", 0)


@pytest.mark.parametrize("depths_cached", [True, False])
def test_a_bit_depth_that_comes_later_is_scored_once_it_has_examples(tmp_path, monkeypatch, depths_cached):
    folder = save(tmp_path / "a")
    train(folder)
    if not depths_cached:
        shutil.rmtree(folder / ".napari-flock" / "cache-1" / "depths")
    save(folder / "later", times(257), 100)
    extracted, extract = [], Extractor.extract
    monkeypatch.setattr(Extractor, "extract", lambda self, one: extracted.append(one.dtype) or extract(self, one))
    with Annotator(folder) as annotator:
        for ask in (annotator.predict, annotator.audit):
            with pytest.raises(FlockError, match=r"only 8-bit.*later/00\.tif"):
                ask("bright")
        later = [path for path in annotator.paths if path.startswith("later")]
        annotator.mark("bright", yes=later[1:4:2], no=later[:4:2])
        annotator.predict("bright")
        assert annotator.predictions("bright") == {path: path in later[1::2] for path in later[4:]}
    assert set(extracted) == {np.dtype("u2")}


def test_a_label_takes_along_only_the_depths_that_it_has_learned(tmp_path):
    folder = save(tmp_path / "a")
    save(folder / "wide", times(257), 100)
    with Annotator(folder, features="classic") as annotator:
        annotator.mark("bright", yes=["01.tif"], no=["00.tif"])
        annotator.save_label("bright", tmp_path / "bright.flocklabel")
    with Annotator(folder / "wide") as other, pytest.raises(FlockError, match="trained on 8-bit images"):
        other.apply_label(tmp_path / "bright.flocklabel")


@pytest.mark.parametrize("scoring", ["kernel", "published"])
@pytest.mark.parametrize("answer", ["yes", "no"])
def test_an_applied_label_goes_on_from_what_it_knew(tmp_path, scoring, answer):
    with Annotator(save(tmp_path / "old"), features="classic", scoring=scoring) as old:
        old.mark("bright", yes=old.paths[1::2], no=old.paths[::2])
        old.save_label("bright", tmp_path / "saved")
    with Annotator(save(tmp_path / "new", start=50, count=40), features="classic") as new:
        bright = set(new.paths[1::2])
        new.apply_label(tmp_path / "saved")
        assert set(new.suggest("bright", 20)) == bright
        assert new.predict("bright") == 20
        assert len(new.audit("bright", size=10).paths) == 10
        new.mark("bright", **{answer: [new.paths[answer == "yes"]]})
        new.rename_label("bright", "light")
    (tmp_path / "saved").unlink()
    with Annotator(tmp_path / "new", features="classic") as new:
        new.predict("light")
        assert set(new.table()["path"]) == bright
        new.save_label("light", tmp_path / "again")
        while new.undo():
            pass
        assert not new.has_examples("bright")
    with Annotator(tmp_path / "old") as old:
        assert old.apply_label(tmp_path / "again") == ("light", 8)


def test_a_saved_label_gives_back_its_marks_wrong_ones_too(tmp_path):
    with Annotator(save(tmp_path / "old"), features="classic") as old:
        old.mark("bright", yes=[old.paths[0], *old.paths[3::2]], no=[old.paths[1], *old.paths[2:10:2]])
        old.index()
        snapshot = old.parts.index.rows.snapshot()
        examples = old.parts.suggester.model("bright", Job()).trained.examples(snapshot.space.rows)
        files = snapshot.files[(examples.rows @ snapshot.space.rows.T).argmax(axis=1)]
        assert dict(zip((old.paths[file] for file in files), examples.marks[:, 0], strict=True)) == old.marks("bright")
