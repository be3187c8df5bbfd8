"""Thumbnails, made in the background for just the tiles that are in view."""

import time
from collections import OrderedDict, deque
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
from qtpy.QtCore import QObject, QTimer, Signal
from qtpy.QtGui import QImage, QPixmap

from napari_flock.execution import Job
from napari_flock.io.outlines import with_outline
from napari_flock.plugin.qt.worker import Worker, explain

if TYPE_CHECKING:
    from napari_flock.annotation.index.thumbnails import Thumbnails
    from napari_flock.features.scale import IntensityScale

# Well under a frame, and only while thumbnails are awaited.
_POLL_MILLISECONDS = 5
# Each repaint makes Qt compose the whole window anew, so thumbnails are announced in few batches.
_BATCH_SECONDS = 0.08
# Some 3,600 thumbnails of 96 pixels. More would spare reloading after a long scroll back.
_KEPT_BYTES = 2**27


@dataclass(frozen=True)
class Look:
    """How every tile is drawn. ``channels`` is empty for all of them, and ``gain`` multiplies the brightness."""

    side: int = 96
    channels: tuple[int, ...] = ()
    gain: float = 1.0


class ThumbnailLoader(QObject):
    """Holds recent thumbnails by file number, and emits ``loaded`` when more have come."""

    loaded = Signal()

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self.look = Look()
        self._source: tuple[Thumbnails, IntensityScale] | None = None
        self._ready: OrderedDict[int, QPixmap | str] = OrderedDict()
        self._waiting: set[int] = set()
        self._arrived: deque[tuple[int, np.ndarray | str]] = deque()
        self._blank: set[int] = set()
        self._asked_at = 0.0
        self._worker = Worker(self)
        self._timer = QTimer(self)
        self._timer.setInterval(_POLL_MILLISECONDS)
        self._timer.timeout.connect(self._collect)

    @property
    def busy(self) -> bool:
        """Whether any thumbnail is awaited."""
        return bool(self._waiting)

    def set_source(self, thumbnails: "Thumbnails", scale: "IntensityScale") -> None:
        """Show another folder."""
        self._source = thumbnails, scale
        self.set_look(self.look)

    def set_look(self, look: Look) -> None:
        """Draw every thumbnail anew."""
        self.look = look
        self._ready.clear()
        self._arrived = deque()  # Those under way have the former look.
        self.want([])

    def get(self, file: int) -> QPixmap | str | None:
        """Return a thumbnail, the reason why there is none, or None if it has not come yet."""
        if file in self._ready:
            self._ready.move_to_end(file)
        return self._ready.get(file)

    def want(self, in_view: Sequence[int], coming: Sequence[int] = ()) -> None:
        """Load these thumbnails, in order, and stop waiting for any others."""
        files = [file for file in dict.fromkeys([*in_view, *coming]) if file not in self._ready]
        self._blank, self._asked_at = {file for file in in_view if file not in self._ready}, time.monotonic()
        if self._source is None or set(files) == self._waiting:
            return
        self._waiting = set(files)
        if not files:
            self._worker.cancel()
            return
        (thumbnails, scale), look, arrived = self._source, self.look, self._arrived

        def load(file: int) -> None:
            arrived.append((file, render(thumbnails, scale, file, look)))

        self._worker.start(lambda progress, cancel: list(Job(progress, cancel, "threads").map(load, files, "Loading")))
        if not self._timer.isActive():
            self._timer.start()

    def _collect(self) -> None:
        while self._arrived:
            file, rgb = self._arrived.popleft()
            self._waiting.discard(file)
            if isinstance(rgb, str):
                self._ready[file] = rgb
            else:
                self._ready[file] = to_pixmap(rgb)
        while len(self._ready) > _KEPT_BYTES // (4 * self.look.side**2):
            self._ready.popitem(last=False)
        if not self._waiting:
            self._timer.stop()
        come = self._blank - self._waiting
        if come and (come == self._blank or time.monotonic() - self._asked_at > _BATCH_SECONDS):
            self._blank -= come
            self.loaded.emit()


def to_pixmap(rgb: np.ndarray) -> QPixmap:
    """Return (height, width, 3) bytes as a picture that Qt can draw."""
    return QPixmap.fromImage(QImage(rgb.data, rgb.shape[1], rgb.shape[0], rgb.strides[0], QImage.Format.Format_RGB888))


def brightened(scale: "IntensityScale", gain: float) -> "IntensityScale":
    """Return the scale that shows everything ``gain`` times as bright."""
    ranges = {depth: np.array([low, low + (high - low) / gain]) for depth, (low, high) in scale.ranges.items()}
    return replace(scale, ranges=ranges)


def render(thumbnails: "Thumbnails", scale: "IntensityScale", file: int, look: Look) -> np.ndarray | str:
    """Return a thumbnail as (height, width, 3) bytes, or the reason why there is none."""
    try:
        rgb = brightened(scale, look.gain).to_rgb(thumbnails.picture(file), look.side, channels=look.channels)
        return with_outline(rgb, thumbnails.catalogue.listing.files(file)[0])
    except Exception as error:  # One bad file is one blank tile.
        return explain(error)
