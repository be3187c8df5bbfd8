"""The listing of a large folder as it was last scanned, so that its first page need not wait for a scan."""

from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash
from pydantic import TypeAdapter

from napari_flock.annotation.folder.cache import Cache
from napari_flock.annotation.folder.scanning import Listing, text_array
from napari_flock.errors import StorageError

# A smaller folder is scanned within about half a second.
LEAST_REMEMBERED = 100_000

_REST = TypeAdapter(tuple[str, dict[str, tuple[str, ...]], dict[str, str], str])
_DAMAGE = (pa.ArrowException, ValueError, LookupError, TypeError)
# A path that leads out of the folder. A project may come from someone else.
_OUTSIDE = r"^[/\\]|(^|[/\\])\.\.([/\\]|$)|^.:"


def remember(listing: Listing, cache: Cache, join_channels: bool | str) -> None:
    """Keep a listing, if it is a large one."""
    name = _name(join_channels)
    if len(listing.paths) < LEAST_REMEMBERED:
        if cache.names(name):
            cache.remove(name)
        return
    rest = _REST.dump_json((_place(listing.folder), listing.channel_files, listing.problems, listing.layout))
    columns = {"path": listing.path_array, "size": listing.sizes, "stamp": listing.stamps}
    table, sink = pa.table(columns, metadata={"rest": rest}), pa.BufferOutputStream()
    with suppress(*_DAMAGE):
        if (kept := _read(cache, name)).select(list(columns)).equals(table, check_metadata=True):
            vars(listing)["keys"] = np.array(kept["key"], np.int64)
            return
    table = table.append_column("key", [listing.keys])
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write(table)
    with suppress(StorageError):
        cache.write(name, sink.getvalue().to_pybytes())


def recall(folder: Path, cache: Cache, join_channels: bool | str) -> Listing | None:
    """Return the listing that was kept of a folder at this place, if there is a sound one."""
    with suppress(*_DAMAGE):
        table = _read(cache, _name(join_channels))
        place, channel_files, problems, layout = _REST.validate_json(table.schema.metadata[b"rest"])
        paths = table["path"].combine_chunks()
        named = (paths, text_array([file for files in channel_files.values() for file in files]))
        if place == _place(folder) and layout.replace("-", "").isalnum() and not any(map(_leads_outside, named)):
            sizes, stamps, keys = (np.array(table[column], np.int64) for column in ("size", "stamp", "key"))
            listing = Listing.of(folder, paths, sizes, stamps, channel_files, problems, layout)
            vars(listing)["keys"] = keys
            return listing
    return None


def _read(cache: Cache, name: str) -> pa.Table:
    table = pa.ipc.open_stream(cache.read(name) or b"").read_all()
    table.validate(full=True)
    return table


def _leads_outside(paths: pa.Array) -> bool:
    return bool(pc.any(pc.match_substring_regex(paths, _OUTSIDE)).as_py())


def _name(join_channels: bool | str) -> str:
    return f"listing-{xxhash.xxh3_64_hexdigest(repr(join_channels).encode())}"


def _place(folder: Path) -> str:
    return xxhash.xxh3_64_hexdigest(bytes(folder))
