import os
import sys

import numpy as np
import pytest

# napari's viewer fixture resets its settings. An empty path keeps them in memory, away from the real ones.
os.environ["NAPARI_CONFIG"] = ""

HAS_DISPLAY = sys.platform != "linux" or bool(os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"))
if not HAS_DISPLAY:
    os.environ.setdefault("QT_QPA_PLATFORM", "offscreen")


@pytest.fixture(autouse=True)
def _no_work_outlives_its_test():
    from napari_flock.plugin.qt.worker import stop_all

    yield
    stop_all()


@pytest.fixture(scope="session")
def _plugins():
    from npe2 import PluginManager

    PluginManager.instance().discover()


@pytest.fixture
def viewer_model(qapp, _plugins):
    """napari's viewer without a window: quick, and enough for most widget tests."""
    from napari.components import ViewerModel

    return ViewerModel()


@pytest.fixture
def real_viewer(request):
    """A viewer with a window and canvas, behind the proxy that plugins get. Mark its tests `viewer`."""
    if not HAS_DISPLAY:
        pytest.skip("needs a display: run under xvfb-run")
    return request.getfixturevalue("make_napari_viewer_proxy")()


@pytest.fixture
def stripes():
    """Make an image of three noisy upright stripes, darkest first, and its true labels."""

    def make(shape=(48, 60), n_channels=None, seed=0):
        truth = np.broadcast_to((np.arange(shape[-1]) * 3 // shape[-1] + 1).astype(np.uint8), shape).copy()
        means = truth * 60.0 if n_channels is None else truth[..., None] * np.linspace(60, 20, n_channels)
        return (means + np.random.default_rng(seed).normal(0, 2, means.shape)).astype(np.uint16), truth

    return make


@pytest.fixture
def geotiff(tmp_path):
    """Write bands of shape (rows, columns, bands) as GDAL does by default, with pixels of 10 m unless told."""
    import rasterio

    def write(name, bands, *, metres=10, east=500000, **options):
        grid = {"crs": "EPSG:32633", "transform": rasterio.Affine(metres, 0, east, 0, -metres, 5000000)}
        height, width, count = bands.shape
        with rasterio.open(
            tmp_path / name, "w", "GTiff", width, height, count, dtype=bands.dtype, **grid, **options
        ) as file:
            file.write(np.moveaxis(bands, -1, 0))
        return tmp_path / name

    return write
