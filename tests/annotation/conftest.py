import numpy as np
import pytest
from PIL import Image

from napari_flock import Annotator
from napari_flock.annotation.project import location


@pytest.fixture(autouse=True)
def user_data(tmp_path, monkeypatch):
    monkeypatch.setattr(location, "_home", lambda: tmp_path / "user data")
    return tmp_path / "user data"


def _write(path, seed, colour=(0, 0, 0)):
    path.parent.mkdir(parents=True, exist_ok=True)
    noise = np.random.default_rng(seed).integers(80, size=(12, 12, 3))
    Image.fromarray((noise + colour).astype(np.uint8)).save(path, "BMP" if path.suffix == ".bmp" else "PNG")


@pytest.fixture
def write():
    """Writes a small picture, which is the same for the same seed."""
    return _write


@pytest.fixture
def folder(tmp_path):
    """red/0.png to red/7.png, and as many blue ones."""
    for number in range(8):
        _write(tmp_path / "images" / "red" / f"{number}.png", number, (170, 0, 0))
        _write(tmp_path / "images" / "blue" / f"{number}.png", 100 + number, (0, 0, 170))
    return tmp_path / "images"


@pytest.fixture
def annotator(folder):
    with Annotator(folder, features="classic") as opened:
        yield opened
