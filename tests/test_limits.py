"""The stated limits are refused at once, before the memory that the input would need is asked for."""

import subprocess
import sys

import pytest

SCRIPT = """
import resource, struct, zlib
from pathlib import Path

import numpy as np
import psutil
import pyarrow, pandas, rasterio, tifffile, PIL.Image

from napari_flock import FlockError, ImageRecord, PixelModel, assess, change, classify, find_inputs, read_image
from napari_flock.io.labels.lookup_tables import read_lookup
from napari_flock.io.pictures import load_picture
from napari_flock.workflows.work.stored_labels import Legend, StoredLabels
from napari_flock.workflows.work.work_file import Work, save_work


def chunk(kind, data):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


header = chunk(b"IHDR", struct.pack(">IIBBBBB", 60_000, 60_000, 8, 0, 0, 0, 0))
rest = chunk(b"IDAT", zlib.compress(b"0")) + chunk(b"IEND", b"")
Path("vast.png").write_bytes(b"\\x89PNG\\r\\n\\x1a\\n" + header + rest)
tifffile.imwrite("bands.tif", np.zeros((4097, 2, 2), "u1"), imagej=True, metadata={"axes": "CYX"})
with open("model.json", "wb") as file:
    file.truncate(8 << 30)
with open("classes.csv", "wb") as file:
    file.truncate(2 << 30)
objects = np.broadcast_to(np.arange(10**5, dtype=np.uint32), (10**5, 10**5))

resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + (1 << 30),) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
for attempt in (
    lambda: classify(np.broadcast_to(np.uint8(1), (10**6, 10**6))),
    lambda: classify(np.broadcast_to(np.uint8(1), (5000, 5000, 1025)), channel_axis=-1),
    lambda: PixelModel.load("model.json"),
    lambda: read_image("vast.png"),
    lambda: read_image("bands.tif"),
    lambda: load_picture(Path("vast.png")),
    lambda: find_inputs("*" * 5000),
    lambda: read_lookup(Path("classes.csv")),
    lambda: assess(objects, objects),
    lambda: change(objects, objects),
    lambda: classify(np.ones((9, 9)), examples=np.arange(81).reshape(9, 9)),
    lambda: save_work("a.flock", Work(StoredLabels(objects, Legend(), ImageRecord(objects, "YX"), False))),
):
    try:
        attempt()
        print("accepted")
    except FlockError as error:
        print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux enforces a cap on address space.")
def test_limits_are_refused_under_a_cap_on_memory_and_time(tmp_path):
    messages = subprocess.check_output([sys.executable, "-c", SCRIPT], cwd=tmp_path, text=True).splitlines()
    limits = ["274,877,906,944", "1,024", "64 MB", "178", "4,096", "150", "4,096", "4 MB", "255", "255", "64", "2 GB"]
    assert [message for message, limit in zip(messages, limits, strict=True) if limit not in message] == []
