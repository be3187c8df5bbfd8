"""One network for each set of weights and side: built once on a machine, and loaded once in a process."""

import threading
from contextlib import suppress
from pathlib import Path

import xxhash
from platformdirs import user_cache_path

from napari_flock.execution import Job
from napari_flock.features.network import Network, build_graph
from napari_flock.features.weights import REPOSITORY, WeightsUnavailable, digest_of, find_weights, read_weights
from napari_flock.io.atomic import replacing

# Of the network's 12 layers: the last for what a picture shows, and two earlier ones for how it looks.
TAPS = (6, 9, 12)

_lock = threading.Lock()
_networks: dict[tuple[str, int], Network] = {}


def load_network(folder: str | None, side: int, job: Job, digest: str | None = None) -> tuple[Network, str]:
    """Return the network for pictures of ``side`` and its weights' digest, which must equal ``digest`` if given.

    A process keeps the networks that it has loaded, so the tasks that a cluster sends it share one.
    """
    if digest is None or (digest, side) not in _networks:
        path = find_weights(folder, job, digest)
        if digest not in (None, found := digest_of(path)):
            raise WeightsUnavailable(
                f"The weights in {path} are not those that made these features, and the two cannot be mixed. "
                "Name the folder with the earlier weights, or index the pictures anew."
            )
        digest = found
        with _lock:
            if (digest, side) not in _networks:
                _networks[digest, side] = _loaded(path, digest, side)
    return _networks[digest, side], digest


def _loaded(path: Path, digest: str, side: int) -> Network:
    """Load the graph that this code has built before, which takes a tenth of the time, or build and keep it."""
    recipe = xxhash.xxh3_64_hexdigest(Path(__file__).with_name("graph.py").read_bytes() + bytes(TAPS))
    kept = user_cache_path("napari-flock", appauthor=False) / f"{digest}-{side}-{recipe}.onnx"
    with suppress(Exception):  # onnxruntime's errors share no base class.
        return Network(kept.read_bytes(), side)
    weights = read_weights(path)
    try:
        network = Network(graph := build_graph(weights, TAPS, side), side)
    except Exception as error:
        raise WeightsUnavailable(f"{path} does not hold the weights of {REPOSITORY}: {error!r}") from error
    with suppress(OSError):  # A home folder may be read-only.
        kept.parent.mkdir(parents=True, exist_ok=True)
        with replacing(kept) as temporary:
            temporary.write_bytes(graph)
    return network
