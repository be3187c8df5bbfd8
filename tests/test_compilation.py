import pickle
import subprocess
import sys

from napari_flock.clustering.kmeans import take_if_nearer
from napari_flock.compilation import aligned


def test_a_model_can_be_had_without_numba():
    code = "import sys; from napari_flock import PixelModel, run_batch; sys.exit('numba' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_a_kernel_travels_by_its_name():
    assert pickle.loads(pickle.dumps(take_if_nearer)) is take_if_nearer


def test_aligned_room_starts_on_a_cache_line():
    rooms = [aligned(3, size) for size in range(1, 9)]
    assert [(room.shape, room.ctypes.data % 64) for room in rooms] == [((3, size), 0) for size in range(1, 9)]
