"""Drawing one tile. Each state has a sign and a kind of border of its own, so none depends on colour."""

from typing import NamedTuple

from qtpy.QtCore import QPoint, QPointF, QRect, QRectF, Qt
from qtpy.QtGui import QColor, QPainter, QPen, QPixmap

from napari_flock.annotation.project.statuses import Status
from napari_flock.plugin.annotate.state.page import TileChoice

_GREEN, _RED, _AMBER, _GREY = "#1a9e55", "#d4453a", "#c98500", "#6f7782"
_TICK = (((0.26, 0.52), (0.44, 0.70)), ((0.44, 0.70), (0.75, 0.32)))
_CROSS = (((0.31, 0.31), (0.69, 0.69)), ((0.31, 0.69), (0.69, 0.31)))
_DASH = (((0.28, 0.5), (0.72, 0.5)),)
_BANG = (((0.5, 0.25), (0.5, 0.54)), ((0.5, 0.73), (0.5, 0.74)))
# Pixels: legible, and half the side of the smallest thumbnail.
_BADGE = 20


class _Style(NamedTuple):
    words: str
    color: str
    strokes: tuple[tuple[tuple[float, float], tuple[float, float]], ...]
    border: Qt.PenStyle = Qt.PenStyle.NoPen
    hollow: bool = False


# A seen tile may be recorded as no, so most of it must show. All of it would leave out a row that is barely cut.
_SHARE_IN_VIEW = 0.7
_STYLES: dict[TileChoice | Status, _Style] = {
    TileChoice.YES: _Style("yes, not submitted yet", _GREEN, _TICK, Qt.PenStyle.SolidLine),
    TileChoice.NO: _Style("no, not submitted yet", _RED, _CROSS, Qt.PenStyle.DashLine),
    TileChoice.SKIP: _Style("skipped: it will have no mark", _GREY, _DASH, Qt.PenStyle.DotLine),
    Status.YES: _Style("marked yes", _GREEN, _TICK),
    Status.NO: _Style("marked no", _RED, _CROSS),
    Status.PREDICTED_YES: _Style("predicted yes", _GREEN, _TICK, hollow=True),
    Status.PREDICTED_NO: _Style("predicted no", _RED, _CROSS, hollow=True),
    Status.CHANGED: _Style("the file has changed since it was marked", _AMBER, _BANG),
}


def describe(state: TileChoice | Status) -> str:
    """Return a tile's state in words."""
    return _STYLES[state].words if state in _STYLES else "unmarked"


def is_in_view(box: QRect, area: QRect) -> bool:
    """Tell whether enough of a tile lies in ``area`` for it to count as seen."""
    return bool(box.intersected(area).height() >= _SHARE_IN_VIEW * min(box.height(), area.height()))


def start_drawing(painter: QPainter, area: QRect, ink: QColor, empty_text: str) -> None:
    """Set a painter up for tiles, and write what there is to say in place of any."""
    painter.setRenderHints(QPainter.RenderHint.Antialiasing | QPainter.RenderHint.SmoothPixmapTransform)
    painter.setPen(ink)
    painter.drawText(area.adjusted(20, 0, -20, 0), Qt.AlignmentFlag.AlignCenter | Qt.TextFlag.TextWordWrap, empty_text)


def draw_tile(
    painter: QPainter, box: QRect, picture: QPixmap | str | None, state: TileChoice | Status, caption: str, ink: QColor
) -> None:
    """Draw a picture, or the lack of one, with its state and caption."""
    painter.fillRect(box, QColor(128, 128, 128, 40))
    if isinstance(picture, QPixmap):
        fitted = QRect(box.topLeft(), picture.size().scaled(box.size(), Qt.AspectRatioMode.KeepAspectRatio))
        fitted.moveCenter(box.center())
        painter.drawPixmap(fitted, picture)
    elif picture is not None:
        painter.setPen(ink)
        painter.drawText(box, Qt.AlignmentFlag.AlignCenter | Qt.TextFlag.TextWordWrap, "Cannot be shown")
    metrics = painter.fontMetrics()
    for place, line in enumerate(reversed(caption.splitlines())):
        text = metrics.elidedText(line, Qt.TextElideMode.ElideRight, box.width() - 4)
        strip = QRect(0, 0, min(box.width(), metrics.horizontalAdvance(text) + 8), metrics.height())
        strip.moveBottomRight(box.bottomRight() - QPoint(0, place * metrics.height()))
        painter.fillRect(strip, QColor(0, 0, 0, 170))
        painter.setPen(QColor("white"))
        painter.drawText(strip, Qt.AlignmentFlag.AlignCenter, text)
    if (style := _STYLES.get(state)) is None:
        return
    color, white = QColor(style.color), QColor("white")
    painter.setBrush(Qt.BrushStyle.NoBrush)
    painter.setPen(QPen(color, 4, style.border, Qt.PenCapStyle.FlatCap, Qt.PenJoinStyle.MiterJoin))
    painter.drawRect(QRectF(box).adjusted(2, 2, -2, -2))
    badge = QRectF(box.left() + 3, box.top() + 3, _BADGE, _BADGE)
    painter.setBrush(white if style.hollow else color)
    painter.setPen(QPen(color if style.hollow else white, 1.2))
    # A person's answer is a filled disc, and the model's a hollow square.
    painter.drawRect(badge.adjusted(1, 1, -1, -1)) if style.hollow else painter.drawEllipse(badge)
    painter.setPen(QPen(color if style.hollow else white, 2.4, Qt.PenStyle.SolidLine, Qt.PenCapStyle.RoundCap))
    for stroke in style.strokes:
        painter.drawLine(*(badge.topLeft() + QPointF(x, y) * _BADGE for x, y in stroke))
