"""Small copies of pictures, with all their channels, and the one contrast in which a folder is shown."""

import threading
from contextlib import suppress
from dataclasses import replace
from io import BytesIO

import numpy as np
import tifffile
from PIL import Image

from napari_flock.annotation.folder.cache import Cache
from napari_flock.annotation.folder.catalogue import Catalogue
from napari_flock.annotation.index.stale_cache import forget_if_stale
from napari_flock.errors import InputError, StorageError
from napari_flock.execution import Job
from napari_flock.features.extractor import SAMPLE_SIZE, WORKING_SIDE
from napari_flock.features.scale import IntensityScale, thinned
from napari_flock.io.pictures import decode_picture, load_picture, shrunk

# The largest side that the panel offers.
LARGEST_THUMBNAIL = 256

# A file up to the size of a raw RGB thumbnail (256 x 256 x 3) gains too little from a copy to be worth the disk.
_QUICK_FILE_BYTES = 200_000
# For each sampled picture. It keeps the whole sample to 128 MB of float32, however many channels there are.
_SAMPLE_VALUES = 2**19


def keep_thumbnail(cache: Cache, digest: int, picture: np.ndarray, file_bytes: int) -> None:
    """Cache a small copy of a picture, unless its own file is as quick to read."""
    if file_bytes <= _QUICK_FILE_BYTES:
        return
    small, encoded = shrunk(picture, max(picture.shape[1:]) // LARGEST_THUMBNAIL), BytesIO()
    if small.dtype == np.uint8 and len(small) == 3:
        Image.merge("RGB", [Image.fromarray(band) for band in small]).save(encoded, "JPEG", quality=92, subsampling=0)
    elif small.nbytes < file_bytes / 2:
        tifffile.imwrite(encoded, small, photometric="minisblack", metadata={"axes": "CYX"})
    else:
        return
    shelf, name = _place(cache, digest)
    with suppress(StorageError):
        shelf.write(name, encoded.getvalue())


class Thumbnails:
    """The small pictures of one catalogue. Any thread may ask for them."""

    def __init__(self, catalogue: Catalogue) -> None:
        self.catalogue = catalogue
        self._lock = threading.RLock()
        self._scale: IntensityScale | None = None
        self._sample: list[np.ndarray] = []
        self._contrast_name = f"contrast-{catalogue.layout}"

    def picture(self, file: int) -> np.ndarray:
        """Return a (channels, height, width) picture that is large enough for any thumbnail."""
        catalogue, digest = self.catalogue, int(self.catalogue.digests[file])
        size = int(catalogue.listing.sizes[file])
        shelf, name = _place(catalogue.cache, digest)
        if digest and size > _QUICK_FILE_BYTES and (saved := shelf.read(name)):
            with suppress(InputError):
                return decode_picture([bytes(saved)])
        picture = load_picture(catalogue.listing.files(file), at_least=WORKING_SIDE)
        if digest:
            keep_thumbnail(catalogue.cache, digest, picture, size)
        return picture

    def scale(self, job: Job, *, refit: bool = False) -> IntensityScale:
        """Return the folder's contrast, which is fitted once."""
        with self._lock:
            if self._scale is None:
                forget_if_stale(self.catalogue, job, among=SAMPLE_SIZE)
            if refit:
                return self._fit(job)
            if self._scale is None and (saved := self.catalogue.cache.read(self._contrast_name)):
                with suppress(InputError):
                    self._scale = IntensityScale.from_bytes(bytes(saved))
            return self._scale or self._fit(job)

    def check_cache(self, job: Job) -> None:
        """See to it that nothing cached was made by another way of reading the pictures."""
        if forget_if_stale(self.catalogue, job):
            with self._lock:
                self._scale = None

    def take_sample(self, job: Job, *, refit: bool) -> list[np.ndarray]:
        """Return thinned pictures from all over the folder, the same each time, having fitted the contrast."""
        with self._lock:
            self.scale(job, refit=refit)
            sample, self._sample = self._sample or self._load_sample(job), []
        return sample

    def sample_of(self, files: np.ndarray, job: Job) -> list[np.ndarray]:
        """Return thinned pictures of the files that can be read."""
        pictures = replace(job, scheduler="threads").map(self._sampled, files.tolist(), "Sampling the folder")
        return [picture for picture in pictures if picture is not None]

    def extend(self, sample: list[np.ndarray], job: Job) -> None:
        """Give the contrast a range for each further bit depth in the sample."""
        with self._lock:
            self._keep(self.scale(job).extended(sample))

    def _keep(self, scale: IntensityScale) -> IntensityScale:
        self._scale = scale
        with suppress(StorageError):
            self.catalogue.cache.write(self._contrast_name, scale.to_bytes())
        return scale

    def _fit(self, job: Job) -> IntensityScale:
        self._sample = self._load_sample(job)  # Kept for the extractor, which is usually fitted next.
        return self._keep(IntensityScale.fit(self._sample))

    def _load_sample(self, job: Job) -> list[np.ndarray]:
        catalogue = self.catalogue
        pictures: list[np.ndarray] = []
        for start in range(0, len(catalogue), SAMPLE_SIZE):
            pictures += self.sample_of(catalogue.shuffled[start : start + SAMPLE_SIZE], job)
            if len(pictures) >= SAMPLE_SIZE // 2:
                break
        if not pictures:
            example = next((f" {path}: {why}" for path, why in catalogue.problems().items()), "")
            raise InputError(f"{catalogue.listing.folder} holds no TIFF, PNG or JPEG image that can be read.{example}")
        return pictures

    def _sampled(self, file: int) -> np.ndarray | None:
        try:
            picture = load_picture(self.catalogue.listing.files(file), at_least=WORKING_SIDE)
        except InputError as error:
            self.catalogue.unreadable[file] = str(error)
            return None
        return thinned(picture, min(WORKING_SIDE, int((_SAMPLE_VALUES / len(picture)) ** 0.5)))


def _place(cache: Cache, digest: int) -> tuple[Cache, str]:
    name = f"{digest % 2**64:016x}"
    return cache.below("thumbnails").below(name[:2]), name
