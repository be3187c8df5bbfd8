"""The channels that a model expects, and matching an image's to them."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from napari_flock.errors import InputError
from napari_flock.io.channels import picked
from napari_flock.io.record import ImageRecord


@dataclass(frozen=True)
class Channels:
    """How many channels there are, and their names if they have any."""

    count: int
    names: tuple[str, ...] | None

    @classmethod
    def of(cls, record: ImageRecord) -> "Channels":
        """Return an image's channels."""
        return cls(record.n_channels, tuple(record.channel_names) if record.channel_names else None)

    def order_in(self, theirs: "Channels", path: Path | None) -> list[int]:
        """Return where each of these channels is among an image's, or refuse the image if it has others.

        Names are compared without regard to case, where both sides have them and there are several channels.
        """
        if theirs.count == self.count and (self.count == 1 or not (self.names and theirs.names)):
            return list(range(self.count))
        wanted, found = ([name.strip().casefold() for name in side.names or ()] for side in (self, theirs))
        if theirs.count != self.count or sorted(wanted) != sorted(found):
            raise InputError(f"The model needs {self}, but {path.name if path else 'the image'} has {theirs}.")
        return np.argsort(found, kind="stable")[np.argsort(np.argsort(wanted, kind="stable"))].tolist()

    def matched(self, record: ImageRecord) -> ImageRecord:
        """Return the image with its channels in this order."""
        return picked(record, self.order_in(Channels.of(record), record.path))

    def __str__(self) -> str:
        counted = f"{self.count} channel{'s' * (self.count != 1)}"
        return f"{counted} ({', '.join(self.names)})" if self.names else counted
