import numpy as np
import pytest

from napari_flock import classify, read_image, synthetic_image
from napari_flock.samples import sample_path


@pytest.fixture(scope="session")
def brain():
    """The sample brain at half its resolution, as an array."""
    return np.asarray(read_image(sample_path("brain")).data)[::2, ::2, ::2].astype(np.float32)


@pytest.fixture(scope="session")
def scene():
    """Four classes in four channels, over more than one block."""
    return synthetic_image(4, kind="mixed", shape=(600, 530), n_channels=4)


@pytest.fixture(scope="session")
def result(scene):
    return classify(scene[0], channel_axis=-1)
