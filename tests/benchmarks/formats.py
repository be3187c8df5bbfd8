"""Each format, small and large: reading beside its own library, writing, and the whole job in Python and as a command.

Cold is a new process; warm is a later call in the same one.
"""

import sys
import tempfile
from pathlib import Path

import nibabel
import numpy as np
import rasterio
import tifffile
import zarr
from measuring import print_table, run_process, side_by_side
from PIL import Image

from napari_flock import classify, read_image, write_labels
from napari_flock.io.writing import suffix_for

JOB = (
    "import sys, napari_flock as f; i = f.read_image(sys.argv[1]); f.write_labels(sys.argv[2], f.classify(i).labels, i)"
)


def gdal(driver, **options):
    def write(path, pixels):
        place = rasterio.Affine(10, 0, 4e5, 0, -10, 5e6)
        with rasterio.open(path, "w", driver, *pixels.shape[::-1], 32632, place, pixels.dtype, **options) as out:
            out.write(pixels)

    def read(path):
        with rasterio.open(path) as dataset:
            return dataset.read()

    return write, read


def write_zarr(path, pixels):
    axes = [{"name": "c", "type": "channel"}, {"name": "y", "type": "space"}, {"name": "x", "type": "space"}]
    group = zarr.create_group(path, attributes={"ome": {"multiscales": [{"axes": axes, "datasets": [{"path": "0"}]}]}})
    group.create_array("0", data=pixels, chunks=(1, 512, 512))


def tiff(**options):
    return lambda path, pixels: tifffile.imwrite(path, pixels, metadata={"axes": "CYX"}, **options), tifffile.imread


NIFTI = (
    lambda path, pixels: nibabel.Nifti1Image(pixels.reshape(48, -1, pixels.shape[-1]).T, np.eye(4)).to_filename(path),
    lambda path: np.asarray(nibabel.load(path, mmap=False).dataobj),
)
PICTURE = (
    lambda path, pixels: Image.fromarray(np.dstack(pixels >> 4).astype(np.uint8)).save(path, compress_level=1),
    lambda path: np.asarray(Image.open(path)),
)
FORMATS = {
    "deflate.tif": gdal("GTiff", compress="deflate", tiled=True, zlevel=1),
    "cog.tif": gdal("COG"),
    "a.jp2": gdal("JP2OpenJPEG", reversible="yes", quality=100),
    "envi.img": gdal("ENVI"),
    "a.ome.tif": tiff(compression="zlib", photometric="minisblack"),
    "imagej.tif": tiff(imagej=True),
    "a.ome.zarr": (write_zarr, lambda path: zarr.open(path, mode="r")["0"][...]),
    "a.nii": NIFTI,
    "a.nii.gz": NIFTI,
    "a.png": PICTURE,
    "a.jpg": PICTURE,
}


def row(path, own_reader, work):
    record = read_image(path)
    labels, out = classify(record).labels, work / f"out{suffix_for(record)}"
    warm = side_by_side(
        {
            "library": lambda: own_reader(path),
            "read": lambda: read_image(path),
            "write": lambda: write_labels(out, labels, record),
            "job": lambda: write_labels(out, classify(image := read_image(path)).labels, image),
        },
        repeats=1,
    )
    command = ("-m", "napari_flock.cli.main", "classify", path, "-o", out, "--overwrite")
    cold = [run_process(*arguments)[0] for arguments in (("-c", JOB, path, out), command)]
    return path.name, f"{record.data.nbytes / 1e6:.1f}", *warm.values(), *cold


def rows(work):
    rng = np.random.default_rng(0)
    for side in (256, 1792):
        patches = rng.integers(0, 4, (side // 32, side // 32)).repeat(32, 0).repeat(32, 1)
        pixels = (rng.integers(500, 3500, (3, 4))[:, patches] + rng.normal(0, 40, (3, side, side))).astype(np.uint16)
        for name, (write, read) in FORMATS.items():
            write(path := work / f"{side}-{name}", pixels)
            yield row(path, read, work)
    if len(sys.argv) > 1:
        import SimpleITK as sitk

        series = Path(sys.argv[1], "files", "dicom_series")
        yield row(series, lambda path: sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(path))), work)


if __name__ == "__main__":
    header = ("File", "MB", "Its library reads", "Read", "Write", "Job, warm", "Job, cold", "Command")
    with tempfile.TemporaryDirectory() as folder:
        print_table(header, rows(Path(folder)))
