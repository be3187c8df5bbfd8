"""The plots of a result: its score by class count, and what its classes look like."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pyqtgraph as pg
from qtpy.QtCore import Qt, Signal
from qtpy.QtGui import QWheelEvent

from napari_flock.plugin.qt.worker import plain_tooltip

if TYPE_CHECKING:
    import pandas as pd

# Legible on both the dark and the light theme.
_INK = "#8a929c"
_ACCENT = "#2f9be8"
_MOST_TICKS = 10  # Of two digits each, in the width of the panel.
_LONGEST_TICK = 10  # Letters; the table has the whole name.
_ABOUT_THE_SCORE = (
    "How well each count is expected to agree with the classes that a person would draw; the top is chosen. The score "
    "was learned from labelled images, and includes a prior on the count: few classes, two for bright objects on a "
    "dark ground, three for a volume, more for many bands. With a validity index, it is minus that index's logarithm. "
    "Click a count to see it."
)


class _Plot(pg.PlotWidget):
    """A small, still plot on the panel's own background."""

    def __init__(self) -> None:
        super().__init__(background=None, enableMenu=False)
        self.setMouseEnabled(False, False)
        self.hideButtons()
        self.setMinimumSize(1, 1)
        self.setStyleSheet("border: none; padding: 0; background: transparent;")
        for side in ("left", "bottom"):
            self.getAxis(side).setPen(_INK)
            self.getAxis(side).setTextPen(_INK)
        self._ticks: Sequence[tuple[float, str]] = ()
        self.getViewBox().sigResized.connect(self._fit_ticks)

    def wheelEvent(self, event: QWheelEvent) -> None:
        """Leave the wheel to the panel."""
        event.ignore()

    def _name_ticks(self, ticks: Sequence[tuple[float, str]]) -> None:
        self._ticks = ticks
        self._fit_ticks()

    def _fit_ticks(self) -> None:
        """Name only as many ticks as have room side by side."""
        if not self._ticks:
            self.getAxis("bottom").setTicks(None)
            return
        widest = max(self.fontMetrics().horizontalAdvance(f"{text}  ") for _, text in self._ticks)
        room = max(self.getViewBox().width(), 1) / len(self._ticks)
        step = math.ceil(max(widest / room, len(self._ticks) / _MOST_TICKS))
        self.getAxis("bottom").setTicks([list(self._ticks[::step])])


class ScorePlot(_Plot):
    """The score of each class count. A dashed line marks the automatic choice, a ring the count that is shown."""

    count_clicked = Signal(int)

    def __init__(self) -> None:
        super().__init__()
        self.getAxis("left").enableAutoSIPrefix(False)
        self.getAxis("left").setStyle(maxTickLevel=0)
        self.setToolTip(plain_tooltip(_ABOUT_THE_SCORE))
        self.getAxis("left").setLabel("score", color=_INK)
        self.curve = self.plot(pen=pg.mkPen(_INK, width=1.5), symbolSize=5, symbolBrush=_INK, symbolPen=None)
        self.ring = pg.ScatterPlotItem(size=12, pen=pg.mkPen(_ACCENT, width=2), brush=None)
        self.choice = pg.InfiniteLine(
            pen=pg.mkPen(_ACCENT, style=Qt.PenStyle.DashLine),
            label="chosen",
            labelOpts={"color": _ACCENT, "position": 0.15},
        )
        self.addItem(self.ring)
        self.addItem(self.choice)
        self.scene().sigMouseClicked.connect(self._on_clicked)
        self._counts: list[int] = []

    def show_scores(self, scores: Mapping[int, float], chosen: int, shown: int) -> None:
        """Draw the curve."""
        self._counts = sorted(scores)
        finite = [count for count in self._counts if np.isfinite(scores[count])]
        self.curve.setData(finite, [scores[count] for count in finite], antialias=True)
        self.ring.setData(*(([shown], [scores[shown]]) if shown in finite else ([], [])))
        self.choice.setValue(chosen)
        self._name_ticks([(count, str(count)) for count in self._counts])
        self.setXRange(min(self._counts, default=chosen) - 0.5, max(self._counts, default=chosen) + 0.5, padding=0)

    def _on_clicked(self, event: Any) -> None:
        if self._counts:
            place = self.getViewBox().mapSceneToView(event.scenePos()).x()
            self.count_clicked.emit(min(self._counts, key=lambda count: abs(count - place)))


class SignaturePlot(_Plot):
    """Each class's mean in each channel or, for one channel, the histogram with the boundaries between classes."""

    def show_classes(self, table: pd.DataFrame, histogram: tuple[Any, Any] | None, picked: Sequence[int]) -> None:
        """Draw the classes, fading those that are not among ``picked`` if any is."""
        self.clear()
        colors = [
            color + ("40" if picked and label not in picked else "ff")
            for label, color in zip(table["class"], table["color"], strict=True)
        ]
        self.showAxis("left", histogram is None)
        if histogram is not None:
            self._draw_histogram(*histogram, colors)
            return
        means = [column for column in table.columns if column.startswith("mean_")]
        for values, color in zip(table[means].to_numpy(float), colors, strict=True):
            self.addItem(pg.PlotCurveItem(values, pen=pg.mkPen(color, width=2), antialias=True, connect="finite"))
        self._name_ticks([(place, column.removeprefix("mean_")[:_LONGEST_TICK]) for place, column in enumerate(means)])
        self.setXRange(-0.4, len(means) - 0.6, padding=0)

    def _draw_histogram(self, edges: np.ndarray, counts: np.ndarray, colors: Sequence[str]) -> None:
        # Classes overlap where smoothing or shading decided: each is drawn over the sum of those before it.
        for top, color in reversed(list(zip(np.cumsum(counts, axis=0), colors, strict=False))):
            self.addItem(pg.PlotCurveItem(edges, top, stepMode="center", fillLevel=0, brush=color, pen=None))
        for boundary in boundaries(edges, counts):
            self.addItem(pg.InfiniteLine(boundary, pen=pg.mkPen(_INK, style=Qt.PenStyle.DashLine)))
        self._name_ticks(())
        self.setXRange(edges[0], edges[-1])


def boundaries(edges: np.ndarray, counts: np.ndarray) -> list[float]:
    """Return the values at which the commonest class of a histogram, ``counts[class, bin]``, changes."""
    filled = np.flatnonzero(counts.sum(axis=0))
    changes = np.flatnonzero(np.diff(counts[:, filled].argmax(axis=0)))
    return ((edges[filled[changes] + 1] + edges[filled[changes + 1]]) / 2).tolist()
