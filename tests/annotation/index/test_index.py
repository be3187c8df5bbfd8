import shutil
import threading

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from napari_flock import Annotator, Cancelled, FlockError
from napari_flock.annotation.index import picture_vectors, stale_cache, thumbnails
from napari_flock.features.extractor import Extractor


@pytest.fixture
def extracted(monkeypatch):
    """A list that grows by one for each picture whose features are computed."""
    calls, extract = [], Extractor.extract
    monkeypatch.setattr(Extractor, "extract", lambda self, picture: calls.append(1) or extract(self, picture))
    return calls


def ranking(folder, **options):
    with Annotator(folder, **options) as annotator:
        annotator.index()
        annotator.mark("x", yes=["red/0.png"], no=["blue/0.png"])
        return annotator.suggest("x", 100)


def test_only_new_content_is_indexed(folder, extracted, write, tmp_path):
    first = ranking(folder, features="classic")
    assert len(extracted) == 16
    assert ranking(folder) == ranking(shutil.copytree(folder, tmp_path / "copy")) == first
    (folder / "red/5.png").rename(folder / "moved.png")
    (folder / "blue/5.png").unlink()
    assert set(ranking(folder)) == set(first) - {"red/5.png", "blue/5.png"} | {"moved.png"}
    assert len(extracted) == 16
    write(folder / "new.png", 200, (170, 0, 0))
    write(folder / "blue/1.png", 201, (170, 0, 0))
    assert {"new.png", "blue/1.png"} <= set(ranking(folder)[:9])
    assert len(extracted) == 18


def test_stopped_indexing_carries_on_and_can_be_ranked_meanwhile(folder, annotator, extracted, monkeypatch):
    monkeypatch.setattr(picture_vectors, "_FILES_PER_TASK", 1)
    cancel = threading.Event()
    with pytest.raises(Cancelled):
        annotator.index(cancel=cancel, progress=lambda share, _: share > 0.3 and cancel.set())
    done = annotator.n_indexed
    assert 0 < done < 16
    annotator.mark("x", yes=["red/0.png"])
    assert len(annotator.suggest("x", 100, wait=False)) == 15
    done, extracted[:] = annotator.n_indexed, []
    assert all(path.startswith("red") for path in ranking(folder)[:7])
    assert len(extracted) <= 16 - done + 4  # Tasks that were running when it stopped may end late.


def test_the_order_does_not_depend_on_how_indexing_went(folder, annotator, tmp_path, monkeypatch):
    expected = ranking(shutil.copytree(folder, tmp_path / "copy"), features="classic")
    monkeypatch.setattr(picture_vectors, "_ROWS_PER_SHARD", 3)
    monkeypatch.setattr(picture_vectors, "_FILES_PER_TASK", 1)
    annotator.mark("x", yes=["red/0.png"], no=["blue/0.png"])
    annotator.index(progress=lambda *_: annotator.suggest("x", 3, wait=False))
    assert annotator.suggest("x", 100) == expected


@pytest.mark.parametrize("damage", ["flip", "truncate"])
def test_any_damaged_cache_file_is_made_again(folder, damage):
    expected, cache = ranking(folder, features="classic"), folder / ".napari-flock" / "cache-1"
    for pattern in ("files-*", "contrast-*", "extractor-*", "rows", "space-*", "*"):
        for path in [path for path in cache.rglob(pattern) if path.is_file()]:
            content = bytearray(path.read_bytes())
            content[len(content) // 2] ^= 0x40
            path.write_bytes(content[: len(content) // 3] if damage == "truncate" else content)
        assert ranking(folder) == expected, pattern
    shutil.rmtree(cache)
    assert ranking(folder) == expected


def test_kinds_of_features_are_never_mixed(folder):
    classic = ranking(folder, features="classic")
    ranking(folder, features="words")
    assert len(list((folder / ".napari-flock" / "cache-1").glob("features-*"))) == 2
    with Annotator(folder) as annotator:
        assert annotator.features == "words"
    assert ranking(folder, features="classic") == classic


def test_without_weights_classic_is_offered(folder, tmp_path):
    with Annotator(folder, weights=tmp_path) as annotator:
        assert annotator.features == "deep"
        with pytest.raises(FlockError, match="classic"):
            annotator.index()
    with pytest.raises(FlockError, match="deep, classic, words"):
        Annotator(folder, features="clasic")


def test_a_table_of_features_goes_with_the_folder(folder, annotator, tmp_path):
    paths = annotator.paths[1:]
    even = [int(path[-5]) % 2 == 0 for path in paths]
    keys = [f"D:\\data\\images\\{path}".replace("/", "\\") for path in paths]
    values = np.random.default_rng(0).normal(np.array(even)[:, None], 0.05, (len(paths), 3))
    pd.DataFrame(values, pd.Index(keys, name="Path"), list("abc")).to_csv(folder / "measured.csv")
    with Annotator(folder, features=folder / "measured.csv") as measured:
        measured.mark("even", yes=["red/0.png"], no=["red/1.png"])
        page = measured.suggest("even", 100)
        assert all(int(path[-5]) % 2 == 0 for path in page[:6])
        assert page[-1] == "blue/0.png"
        assert "1 images have no row" in measured.notes()[0]
    with Annotator(shutil.move(folder, tmp_path / "there")) as moved:
        assert moved.suggest("even", 100) == page


def test_large_pictures_have_cached_thumbnails(tmp_path, monkeypatch):
    Image.fromarray(np.random.default_rng(0).integers(256, size=(600, 900, 3), dtype="u1")).save(tmp_path / "a.bmp")
    with Annotator(tmp_path, features="classic") as annotator:
        annotator.index()
        monkeypatch.setattr(thumbnails, "load_picture", None)
        assert annotator.thumbnails.picture(0).shape == (3, 300, 450)


def test_a_cluster_gives_the_same_index(folder, tmp_path):
    distributed = pytest.importorskip("distributed")
    expected = ranking(shutil.copytree(folder, tmp_path / "copy"), features="classic")
    options = {"processes": False, "n_workers": 2, "dashboard_address": None, "local_directory": tmp_path}
    with distributed.Client(set_as_default=False, **options) as client, Annotator(folder, None, "classic") as annotator:
        annotator.index(scheduler=client)
        assert sum(worker.state.executed_count for worker in client.cluster.workers.values()) == 2
    assert ranking(folder) == expected


def test_a_folder_that_goes_away_stops_the_indexing_and_blames_no_file(folder, tmp_path):
    def disconnect(_, step):
        if step == "Indexing" and folder.exists():
            folder.rename(tmp_path / "away")

    with Annotator(folder, tmp_path / "project", "classic") as annotator:
        with pytest.raises(FlockError, match="Cannot reach"):
            annotator.index(progress=disconnect)
        assert annotator.problems == {}


@pytest.mark.parametrize("differs", [False, True])
def test_an_index_of_format_1_is_kept_unless_a_picture_is_read_otherwise_now(annotator, folder, monkeypatch, differs):
    annotator.mark("x", yes=["red/0.png"])
    annotator.index()
    (annotator.parts.project.cache.path / "reading-2").unlink()
    monkeypatch.setattr(stale_cache, "may_differ_from_format_1", lambda files: differs and "red/3" in files[0])
    for expected in (16 * differs, 0):
        steps = []
        monkeypatch.setattr(picture_vectors, "keep_thumbnail", lambda *_, steps=steps: steps.append(1))
        with Annotator(folder) as later:
            later.index()
            assert (len(steps), later.marks("x"), later.flagged()) == (expected, {"red/0.png": True}, {})
