"""The sample images that come with the package."""

from pathlib import Path

from napari_flock.errors import InputError

_FILES = {"brain": "brain_t1.nii.gz", "scene": "sentinel2.tif", "microscopy": "colon_ihc.png", "tiles": "tiles"}


def sample_path(name: str) -> Path:
    """Return the path of a sample. It is part of the installed package: read it, and write elsewhere.

    Parameters
    ----------
    name : {"brain", "scene", "microscopy", "tiles"}
        A T1 MRI, four Sentinel-2 bands, a stained tissue section, or a folder of small pictures to annotate.
    """
    if name not in _FILES:
        raise InputError(f"There is no sample {name!r}; choose from {', '.join(_FILES)}.")
    return Path(__file__).parent / "sample_images" / _FILES[name]
