"""Finding the network's weights: in a folder that the user names, in the local cache, or on Hugging Face."""

import hashlib
import io
import os
from collections.abc import Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from pathlib import Path
from threading import Thread
from typing import Any

import numpy as np
import safetensors.numpy
import xxhash

from napari_flock.errors import InputError
from napari_flock.execution import Job
from napari_flock.features.network import Weights

REPOSITORY = "facebook/dinov2-small"
REVISION = "ed25f3a31f01632728cabb09d1542f84ab7b0056"
"""The commit that is downloaded, so that indexes and trained labels from any day and machine fit each other."""
DIGEST = "4a6b7c7cdf7e45fa"
"""What `digest_of` gives for the file of `REVISION`."""
FILE = "model.safetensors"
VARIABLE = "NAPARI_FLOCK_WEIGHTS"
_STEP = "Downloading the image model"


class WeightsUnavailable(InputError):
    """The weights for deep features cannot be had; classic features need none."""


def find_weights(folder: str | os.PathLike[str] | None, job: Job, digest: str | None = None) -> Path:
    """Return the weights file, downloading it once unless ``folder`` or the environment names its place.

    ``digest`` is that of the weights with which an index was made. They may be in the cache under another revision.
    """
    folder = folder or os.environ.get(VARIABLE)
    if folder:
        path = Path(folder).expanduser()
        path = path if path.is_file() else path / FILE
        if not path.is_file():
            raise WeightsUnavailable(
                f"There is no {FILE} in {folder}. Put that file of {REPOSITORY} there, or use classic features."
            )
        return path

    from huggingface_hub import try_to_load_from_cache

    found = (try_to_load_from_cache(REPOSITORY, FILE, revision=revision) for revision in (REVISION, "main"))
    pinned, latest = (Path(path) if isinstance(path, str) else None for path in found)
    if pinned and digest in (None, DIGEST):
        return pinned
    if latest and digest_of(latest) == (digest or DIGEST):
        return latest
    try:
        return pinned or _download(job)
    except WeightsUnavailable:
        if latest is None:
            raise
        return latest


def digest_of(path: Path) -> str:
    """Return what tells one weights file from another."""
    with _reading(path), path.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_64).hexdigest()


def read_weights(path: Path) -> Weights:
    """Return the float32 tensors of a weights file by name."""
    with _reading(path):
        return {name: np.asarray(each, np.float32) for name, each in safetensors.numpy.load(path.read_bytes()).items()}


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, safetensors.SafetensorError, KeyError, TypeError) as error:
        raise WeightsUnavailable(f"Cannot read the weights in {path}: {error}. Fetch the file again.") from error


def _download(job: Job) -> Path:
    from huggingface_hub import hf_hub_download
    from tqdm import tqdm

    bars: list[tqdm] = []

    class Bar(tqdm):
        def __init__(self, *arguments: Any, **options: Any) -> None:
            options.pop("name", None)
            super().__init__(*arguments, **{**options, "file": io.StringIO(), "disable": False})
            bars.append(self)

    def fetch() -> None:
        try:
            result.set_result(hf_hub_download(REPOSITORY, FILE, revision=REVISION, tqdm_class=Bar))
        except Exception as error:  # Which errors a dead network raises depends on the client's HTTP library.
            result.set_exception(error)

    # On a thread of its own, so that Cancel acts at once even while the network hangs.
    result: Future[Any] = Future()
    job.report(0.0, _STEP)
    Thread(target=fetch, name="napari-flock-download", daemon=True).start()
    while not wait([result], 0.1).done:
        job.report(max((min(1.0, bar.n / bar.total) for bar in bars if bar.total), default=0.0), _STEP)
    if error := result.exception():
        raise WeightsUnavailable(
            f"Deep features need the model {REPOSITORY} (88 MB), which could not be downloaded from Hugging Face. "
            f"You may be offline. Use classic features, which need no download, or name a folder that holds its "
            f"{FILE}. The cause: {str(error).strip().partition(chr(10))[0]}"
        ) from error
    return Path(result.result())
