import shutil
import threading

import huggingface_hub
import numpy as np
import pytest
from safetensors.numpy import save_file

from napari_flock.errors import Cancelled
from napari_flock.execution import Job
from napari_flock.features import loading
from napari_flock.features.extractor import Extractor
from napari_flock.features.weights import REVISION, VARIABLE, WeightsUnavailable, digest_of, find_weights

PICTURES = [np.zeros((3, 8, 8), np.uint8)]


@pytest.fixture
def hub(monkeypatch):
    """Put a function in the place of the download, with nothing cached."""
    monkeypatch.delenv(VARIABLE, raising=False)
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_, **__: None)
    return lambda download: monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)


def test_offline_is_said_and_classic_is_offered(hub):
    def offline(*_, **__):
        raise ConnectionError("no route")

    hub(offline)
    with pytest.raises(WeightsUnavailable, match=r"offline.*classic.*no route"):
        Extractor.fit(PICTURES)
    assert Extractor.fit(PICTURES, "classic").kind == "classic"


def test_a_download_reports_progress(hub, weights_folder):
    half = threading.Event()

    def download(repository, file, revision, tqdm_class):
        assert revision == REVISION
        with tqdm_class(total=100, name="download") as bar:
            bar.update(50)
            half.wait(10)
        return str(weights_folder / file)

    hub(download)
    assert find_weights(None, Job(lambda share, _: share == 0.5 and half.set())).parent == weights_folder
    assert half.is_set()


def test_a_download_that_hangs_can_be_cancelled(hub):
    cancel, release = threading.Event(), threading.Event()
    hub(lambda *_, **__: (cancel.set(), release.wait(10)))
    with pytest.raises(Cancelled):
        find_weights(None, Job(cancel=cancel))
    release.set()


def test_the_environment_can_name_the_folder(hub, monkeypatch, weights_folder):
    hub(None)
    monkeypatch.setenv(VARIABLE, str(weights_folder))
    assert find_weights(None, Job()) == weights_folder / "model.safetensors"


def test_bad_folders_are_named(tmp_path):
    with pytest.raises(WeightsUnavailable, match=r"no model\.safetensors in"):
        Extractor.fit(PICTURES, weights=tmp_path)
    (tmp_path / "model.safetensors").write_text("version https://git-lfs.github.com/spec/v1")
    with pytest.raises(WeightsUnavailable, match="Cannot read the weights"):
        Extractor.fit(PICTURES, weights=tmp_path)
    save_file({"other": np.zeros(3, np.float32)}, tmp_path / "model.safetensors")
    with pytest.raises(WeightsUnavailable, match="does not hold the weights"):
        Extractor.fit(PICTURES, weights=tmp_path)


def test_a_graph_is_built_once_and_again_if_it_is_damaged(weights_folder, tmp_path, monkeypatch):
    def tokens():
        monkeypatch.setattr(loading, "_networks", {})
        return loading.load_network(str(weights_folder), 56, Job())[0](np.zeros((3, 56, 56), np.float32))

    monkeypatch.setattr(loading, "user_cache_path", lambda *_, **__: tmp_path)
    first = tokens()
    with monkeypatch.context() as patch:
        patch.setattr(loading, "build_graph", None)
        assert np.array_equal(tokens(), first)
    (kept,) = tmp_path.iterdir()
    kept.write_bytes(kept.read_bytes()[:1000])
    assert np.array_equal(tokens(), first)


def test_other_weights_are_never_mixed_in(weights, weights_folder, tmp_path, monkeypatch):
    stored = Extractor.fit(PICTURES, weights=weights_folder).to_bytes()
    save_file({name: 2 * tensor for name, tensor in weights.items()}, tmp_path / "model.safetensors")
    monkeypatch.setattr(loading, "_networks", {})
    with pytest.raises(WeightsUnavailable, match="cannot be mixed"):
        Extractor.from_bytes(stored, weights=tmp_path).extract(PICTURES[0])


def test_cached_weights_of_another_revision_serve_their_index_and_a_machine_that_is_offline(
    monkeypatch, weights_folder, tmp_path
):
    def cache(revision):
        return shutil.copytree(weights_folder, repository / "snapshots" / revision) / "model.safetensors"

    repository = tmp_path / "models--facebook--dinov2-small"
    monkeypatch.delenv(VARIABLE, raising=False)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    earlier = cache("a" * 40)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text("a" * 40)
    assert find_weights(None, Job()) == earlier
    pinned = cache(REVISION)
    assert find_weights(None, Job()) == pinned
    assert find_weights(None, Job(), digest_of(earlier)) == earlier
