"""A trained label or classes as a file, with what it takes to describe another folder's images in the same way."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from napari_flock.annotation.project.labelling import label_name
from napari_flock.annotation.project.project import PathLike
from napari_flock.errors import InputError
from napari_flock.features.archive import pack, reading, unpack
from napari_flock.features.extractor import Extractor
from napari_flock.io.atomic import replacing

if TYPE_CHECKING:
    from napari_flock.ranking.trained import TrainedClasses, TrainedLabel

# The file is read whole, so another file that was chosen by mistake must not fill the memory.
MAX_BYTES = 2**30

_KIND = "label"


@dataclass(frozen=True)
class SavedLabel:
    """A label's name and model, with its extractor or else the columns of its feature table.

    ``classes`` are the names of the classes, if the model is of several.
    """

    name: str
    trained: "TrainedLabel | TrainedClasses"
    extractor: Extractor | None
    columns: list[str]
    classes: tuple[str, ...] = ()

    def to_bytes(self) -> bytes:
        """Return the file's content."""
        parts = {"trained": self.trained.to_bytes(), "extractor": self.extractor.to_bytes() if self.extractor else b""}
        arrays = {name: np.frombuffer(part, np.uint8) for name, part in parts.items() if part}
        header = {"name": self.name, "columns": self.columns} | ({"classes": self.classes} if self.classes else {})
        return pack(_KIND, header, arrays)

    def save(self, path: PathLike) -> None:
        """Write the file."""
        with replacing(path) as temporary:
            temporary.write_bytes(self.to_bytes())

    @classmethod
    def load(cls, path: PathLike, *, weights: PathLike | None = None) -> "SavedLabel":
        """Read a file that `save` wrote."""
        try:
            if Path(path).stat().st_size > MAX_BYTES:
                raise InputError(f"{path} is larger than any saved label: the limit is 1 GB.")
            content = Path(path).read_bytes()
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}.") from error
        return cls.from_bytes(content, weights=weights)

    @classmethod
    def from_bytes(cls, content: bytes, *, weights: PathLike | None = None) -> "SavedLabel":
        """Rebuild it from `to_bytes`."""
        from napari_flock.ranking.trained import TrainedClasses, TrainedLabel

        header, arrays = unpack(_KIND, content)
        with reading(_KIND):
            stored = arrays.get("extractor")
            extractor = None if stored is None else Extractor.from_bytes(stored.tobytes(), weights=weights)
            columns, classes = list(map(str, header["columns"])), tuple(map(label_name, header.get("classes", ())))
            trained = (TrainedClasses if classes else TrainedLabel).from_bytes(arrays["trained"].tobytes())
            if trained.embedding.n_features != (extractor.n_features if extractor else len(columns)):
                raise ValueError("its model does not fit its features")
            if classes and not len(set(classes)) == len(classes) == trained.n_classes:
                raise ValueError("its names do not fit its classes")
            return cls(label_name(header["name"]), trained, extractor, columns, classes)
