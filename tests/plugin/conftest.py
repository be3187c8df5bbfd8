import os
import sys

import pytest

HAS_DISPLAY = sys.platform != "linux" or bool(os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"))
if not HAS_DISPLAY:
    os.environ.setdefault("QT_QPA_PLATFORM", "offscreen")


@pytest.fixture(autouse=True)
def _no_work_outlives_its_test():
    from napari_flock.plugin.background import stop_all

    yield
    stop_all()


@pytest.fixture
def viewer_model(qapp):
    """napari's viewer without a window: quick, and enough for most widget tests."""
    from napari.components import ViewerModel

    return ViewerModel()


@pytest.fixture
def real_viewer(request):
    """A viewer with a window and canvas, behind the proxy that plugins get. Mark its tests `viewer`."""
    if not HAS_DISPLAY:
        pytest.skip("needs a display: run under xvfb-run")
    return request.getfixturevalue("make_napari_viewer_proxy")()
