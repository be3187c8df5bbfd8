import numpy as np
import pytest
import tifffile

from napari_flock import classify


def stripes(cuts=(8, 16)):
    truth = np.broadcast_to(np.digitize(np.arange(24), cuts) + 1, (20, 24))
    return (truth * 60 + np.random.default_rng(cuts).normal(0, 2, truth.shape)).astype(np.uint8)


@pytest.fixture
def save(tmp_path, monkeypatch):
    """Save an image of three stripes, or an array, with pixels of 2 µm. Paths are relative to an empty folder."""
    monkeypatch.chdir(tmp_path)

    def save(name, content=(8, 16)):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        pixels = stripes(content) if isinstance(content, tuple) else content
        tifffile.imwrite(name, pixels, resolution=(5000, 5000), resolutionunit="CENTIMETER")

    return save


@pytest.fixture(scope="session")
def stripe_model():
    return classify(stripes(), n_clusters=3).model
