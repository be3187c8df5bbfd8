"""Feature vectors from a table that the user brings."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import xxhash

from napari_flock.annotation.folder.catalogue import Catalogue
from napari_flock.annotation.folder.matching import match_paths
from napari_flock.annotation.index.vectors import Vectors
from napari_flock.errors import InputError
from napari_flock.features.table import read_feature_table


class TableVectors:
    """The rows of a user's table, by file. It has the attributes and methods of `PictureVectors`."""

    def __init__(
        self, catalogue: Catalogue, path: Path, *, columns: Sequence[str] | None = None, used_before: bool = False
    ) -> None:
        table = read_feature_table(path, wanted=columns or ())
        self.left_out = table.left_out
        self.catalogue, self.columns, self._values = catalogue, table.columns, table.values
        self.blocks: tuple[int, ...] | None = None
        self.scene: slice | None = None
        if columns is not None and list(columns) != table.columns:
            places = {name: place for place, name in enumerate(table.columns)}
            if absent := [name for name in columns if name not in places]:
                raise InputError(f"{path.name} lacks the column “{absent[0]}”, on which the label was trained.")
            self.columns, self._values = list(columns), table.values[:, [places[name] for name in columns]]
        # A table that lies in the folder, or has served it before, stays its own if the folder is renamed.
        ours = used_before or path.resolve().is_relative_to(catalogue.listing.folder)
        files = match_paths(table.paths, catalogue.listing, any_root=ours)
        if not (files >= 0).any():
            raise InputError(
                f"No row of {path.name} names one image of {catalogue.listing.folder}. It has paths like "
                f"“{table.paths[0]}”, and the folder has paths like “{next(iter(catalogue.paths), '')}”. "
                "If it is about this folder under another name, put it inside the folder."
            )
        self.unmatched = int(np.count_nonzero(files < 0))
        self.slots = np.full(len(catalogue), -1)
        self.slots[files[files >= 0]] = np.flatnonzero(files >= 0)
        if np.count_nonzero(self.slots >= 0) + self.unmatched < len(files):
            # An image that is spelled in two ways, or named by each of its channel files, has several rows.
            means = pd.DataFrame(self._values[files >= 0]).groupby(files[files >= 0]).mean()
            self._values[self.slots[means.index]] = means.to_numpy()
        self.cache = catalogue.cache.below(f"table-{xxhash.xxh3_64_hexdigest(np.ascontiguousarray(self._values).data)}")

    def keys(self, files: np.ndarray) -> np.ndarray:
        """Return numbers that are equal only where the files' vectors are."""
        return self.slots[files]

    def vectors(self, files: np.ndarray) -> Vectors:
        """Return the rows of files that have one."""
        return Vectors(self._values.__getitem__, self.slots[files], len(self.columns))
