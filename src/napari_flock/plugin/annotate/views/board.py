"""A page of images under their classes, between which they are moved by key or by dragging."""

from qtpy.QtCore import QEvent, QPoint, QRect, Qt, Signal
from qtpy.QtGui import QColor, QHelpEvent, QKeyEvent, QMouseEvent, QPainter, QPaintEvent, QPen, QPixmap, QResizeEvent
from qtpy.QtWidgets import QAbstractScrollArea, QApplication, QFrame, QToolTip

from napari_flock.annotation.project.statuses import Status
from napari_flock.plugin.annotate.state.sort_page import SortPage
from napari_flock.plugin.annotate.views.class_keys import KEYS, ClassKeys, titled
from napari_flock.plugin.annotate.views.grid import GAP
from napari_flock.plugin.annotate.views.loader import ThumbnailLoader
from napari_flock.plugin.annotate.views.tile import draw_tile, is_in_view, start_drawing
from napari_flock.plugin.qt.worker import plain_tooltip

# Headings take room, and a page has more images than one of Find, so tiles are this share of those.
_SCALE = 0.8
_CHOSEN = "#3d8bfd"
Key, Modifier = Qt.Key, Qt.KeyboardModifier


class Board(QAbstractScrollArea):
    """Shows a `SortPage`. Each class is a block of tiles under a heading, and small blocks share a row.

    Attributes
    ----------
    chosen : list of str
        The images that a key or a drag would move. The last is the current one.
    changed : Signal()
        An image was moved, or more have been seen.
    current_changed, opened : Signal(int)
        The file of the image that was chosen last, or of one asked for in the viewer.
    class_chosen, renaming : Signal(str)
        A class's heading was clicked, or double-clicked.
    """

    changed = Signal()
    current_changed = Signal(int)
    opened = Signal(int)
    class_chosen = Signal(str)
    renaming = Signal(str)

    def __init__(self, loader: ThumbnailLoader, keys: ClassKeys) -> None:
        super().__init__()
        self.page, self.empty_text, self.is_frozen = SortPage(), "", False
        self.chosen: list[str] = []
        self._loader, self._keys = loader, keys
        self._tiles: dict[str, QRect] = {}
        self._blocks: dict[str | None, QRect] = {}
        self._pressed_at: QPoint | None = None
        self._dragged_to: QPoint | None = None
        self.setFrameShape(QFrame.Shape.NoFrame)
        self.setFocusPolicy(Qt.FocusPolicy.StrongFocus)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setVerticalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOn)
        self.setAccessibleName("Images by class")
        self.setMinimumHeight(110)
        loader.loaded.connect(self.viewport().update)
        keys.chosen.connect(self.move_chosen)

    def show_page(self, page: SortPage, empty_text: str = "") -> None:
        """Show a page, from its top unless it has the images of the one on show."""
        is_same, self.page = page.files.keys() == self.page.files.keys(), page
        self.empty_text, self.is_frozen = empty_text, False
        self._keys.show_classes(page.classes)
        self.lay_out()
        if not is_same:
            self.verticalScrollBar().setValue(0)
            self.chosen = list(self._tiles)[:1]

    def lay_out(self) -> None:
        """Place the blocks and their tiles."""
        width, heading = self.viewport().width(), self._heading_height
        columns = max(1, round(width / (_SCALE * self._loader.look.side / self.devicePixelRatioF() + GAP)))
        pitch, column, top, bottom = max(2 * GAP, width // columns), 0, 0, 0
        self._tiles, self._blocks = {}, {}
        for name, paths in self.page.sections().items():
            span = min(columns, max(2, len(paths)))  # Two tiles leave room for a name.
            if column + span > columns:
                column, top = 0, bottom
            block = QRect(column * pitch, top, span * pitch, heading + -(-len(paths) // span) * pitch)
            self._blocks[name], column, bottom = block, column + span, block.bottom() + 1
            for place, path in enumerate(paths):
                corner = block.topLeft() + QPoint(place % span * pitch, heading + place // span * pitch)
                self._tiles[path] = QRect(corner.x() + GAP // 2, corner.y() + GAP // 2, pitch - GAP, pitch - GAP)
        bar = self.verticalScrollBar()
        bar.setRange(0, max(0, bottom - self.viewport().height()))
        bar.setPageStep(self.viewport().height())
        bar.setSingleStep(pitch // 3)
        self.viewport().update()
        self.changed.emit()

    def box(self, path: str) -> QRect:
        """Return where an image is in the viewport."""
        return self._tiles[path].translated(-self._scrolled)

    def show_unseen(self) -> None:
        """Scroll to the first image that has not been on screen."""
        if unseen := [path for path in self._tiles if path not in self.page.seen]:
            self.verticalScrollBar().setValue(self._tiles[unseen[0]].top() - self._heading_height - GAP // 2)
            self._choose(unseen[:1])

    def move_chosen(self, name: str | None) -> None:
        """Put the chosen images under a class, and go on to the image after them."""
        if self.is_frozen or not self.chosen:
            return
        order = list(self._tiles)
        following = [path for path in order[order.index(self.chosen[-1]) :] if path not in self.chosen]
        self.page.move(self.chosen, name)
        self.lay_out()
        self._choose(following[:1] or self.chosen[-1:], scroll=bool(following))

    def handle_key(self, event: QKeyEvent) -> None:
        """Move images, or choose others. The panel sends its keys here, wherever in it the focus is."""
        if not self.chosen:
            return
        key, current, order = event.key(), self.chosen[-1], list(self._tiles)
        if 0 <= (digit := key - Key.Key_0) <= 9:
            if (place := KEYS.index(str(digit))) < len(self.page.classes):
                self.move_chosen(self.page.classes[place])
        elif key in (Key.Key_S, Key.Key_Delete, Key.Key_Backspace):
            self.move_chosen(None)
        elif key == Key.Key_A:
            self._choose(self.page.sections()[self.page.class_of(current)], scroll=False)
        elif key == Key.Key_V:
            self.opened.emit(self.page.files[current])
        elif key == Key.Key_Escape:
            self._choose([current])
        elif key in (Key.Key_Left, Key.Key_Right, Key.Key_Up, Key.Key_Down):
            step = 1 if key in (Key.Key_Right, Key.Key_Down) else -1
            others = order[order.index(current) :: step]
            if key in (Key.Key_Up, Key.Key_Down):
                here = self._tiles[current].topLeft()
                away = {path: self._tiles[path].topLeft() - here for path in others}
                others = sorted(
                    others, key=lambda p: (p != current, not away[p].y(), abs(away[p].y()), abs(away[p].x()))
                )
            self._pick(others[:2][-1], event.modifiers())

    def keyPressEvent(self, event: QKeyEvent) -> None:
        """Leave all keys to the panel."""
        event.ignore()

    def mousePressEvent(self, event: QMouseEvent) -> None:
        """Choose an image; with Ctrl one more, and with Shift all from the last one. A heading chooses its class."""
        point = event.position().toPoint()
        if path := self._tile_at(point):
            self._pressed_at = point
            if path not in self.chosen or event.modifiers():
                self._pick(path, event.modifiers(), scroll=False)
        for name in self._blocks_at(point, heading=True):
            self._choose(self.page.sections()[name], scroll=False)
            if name is not None:
                self.class_chosen.emit(name)

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        """Drag the chosen images."""
        point = event.position().toPoint()
        if (
            self._pressed_at is not None
            and (point - self._pressed_at).manhattanLength() >= QApplication.startDragDistance()
        ):
            self._dragged_to = point
            self.viewport().setCursor(Qt.CursorShape.ClosedHandCursor)
            self.viewport().update()

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        """Drop the chosen images on a class's block or button."""
        point, was_dragged = event.position().toPoint(), self._dragged_to is not None
        self._pressed_at = self._dragged_to = None
        self.viewport().unsetCursor()
        if was_dragged:
            on_button = self._keys.class_at(self.viewport().mapToGlobal(point))
            for name in [on_button] if on_button else self._blocks_at(point):
                self.move_chosen(name)
        elif not event.modifiers() and (path := self._tile_at(point)):
            self._choose([path], scroll=False)
        self.viewport().update()

    def mouseDoubleClickEvent(self, event: QMouseEvent) -> None:
        """Open an image in the viewer, or rename a class."""
        if path := self._tile_at(event.position().toPoint()):
            self.opened.emit(self.page.files[path])
        for name in filter(None, self._blocks_at(event.position().toPoint(), heading=True)):
            self.renaming.emit(name)

    def viewportEvent(self, event: QEvent) -> bool:
        """Name the image under the pointer."""
        if isinstance(event, QHelpEvent) and (path := self._tile_at(event.pos())):
            QToolTip.showText(event.globalPos(), plain_tooltip(path), self)
            return True
        return bool(super().viewportEvent(event))

    def resizeEvent(self, event: QResizeEvent) -> None:
        """Wrap the rows anew."""
        self.lay_out()

    def paintEvent(self, event: QPaintEvent) -> None:
        """Draw what is in view, and note which images have been seen."""
        page, area, ink = self.page, self.viewport().rect(), self.palette().windowText().color()
        in_view, n_seen = [path for path in self._tiles if self.box(path).intersects(area)], len(page.seen)
        self._loader.want([page.files[path] for path in in_view], [*page.files.values(), *page.upcoming])
        with QPainter(self.viewport()) as painter:
            start_drawing(painter, area, ink, "" if len(page) else self.empty_text)
            targets = [] if self._dragged_to is None else self._blocks_at(self._dragged_to)
            for name, paths in page.sections().items():
                strip = self._heading(name).translated(-self._scrolled).adjusted(GAP // 2, 2, -GAP // 2, 0)
                painter.fillRect(strip, QColor(_CHOSEN) if name in targets else QColor(128, 128, 128, 80))
                text, room = f"{titled(page.classes, name)} ({len(paths)})", strip.adjusted(4, 0, 0, 0)
                text = painter.fontMetrics().elidedText(text, Qt.TextElideMode.ElideRight, room.width())
                painter.drawText(room, Qt.AlignmentFlag.AlignVCenter, text)
            for path in in_view:
                box, picture = self.box(path), self._loader.get(page.files[path])
                draw_tile(painter, box, picture, Status.UNDECIDED, "moved" * page.is_moved(path), ink)
                if picture is not None and is_in_view(box, area):
                    page.seen.add(path)
                if path in self.chosen:
                    painter.setPen(QPen(QColor(_CHOSEN), 4))
                    painter.setBrush(Qt.BrushStyle.NoBrush)
                    painter.drawRect(box.adjusted(-1, -1, 1, 1))
            if self._dragged_to is not None and self.chosen:
                self._draw_dragged(painter, self._dragged_to)
        if len(page.seen) != n_seen:
            self.changed.emit()

    def _draw_dragged(self, painter: QPainter, point: QPoint) -> None:
        if isinstance(picture := self._loader.get(self.page.files[self.chosen[-1]]), QPixmap):
            painter.setOpacity(0.7)
            painter.drawPixmap(QRect(point, self.box(self.chosen[-1]).size() / 2), picture)

    @property
    def _scrolled(self) -> QPoint:
        return QPoint(0, self.verticalScrollBar().value())

    @property
    def _heading_height(self) -> int:
        return int(self.fontMetrics().height()) + 4

    def _heading(self, name: str | None) -> QRect:
        block = self._blocks[name]
        return QRect(block.left(), block.top(), block.width(), self._heading_height)

    def _tile_at(self, point: QPoint) -> str | None:
        return next((path for path in self._tiles if self.box(path).contains(point)), None)

    def _blocks_at(self, point: QPoint, *, heading: bool = False) -> list[str | None]:
        """Return the class at a point as a list, since None is a place too: that of the images with no class."""
        areas = {name: self._heading(name) if heading else block for name, block in self._blocks.items()}
        in_view = self.viewport().rect().contains(point)
        return [name for name, area in areas.items() if in_view and area.contains(point + self._scrolled)]

    def _pick(self, path: str, modifiers: Qt.KeyboardModifier, *, scroll: bool = True) -> None:
        order, paths = list(self._tiles), [path]
        if modifiers & Modifier.ShiftModifier and self.chosen:
            first, last = order.index(self.chosen[0]), order.index(path)
            paths = order[first : last + 1] or order[last : first + 1][::-1]
        elif modifiers & Modifier.ControlModifier:
            paths = [other for other in self.chosen if other != path] + [path] * (path not in self.chosen) or paths
        self._choose(paths, scroll=scroll)

    def _choose(self, paths: list[str], *, scroll: bool = True) -> None:
        self.chosen = paths
        box, bar = self.box(paths[-1]), self.verticalScrollBar()
        if scroll:
            above = box.top() - self._heading_height - GAP // 2
            bar.setValue(bar.value() + min(above, max(0, box.bottom() + GAP // 2 - self.viewport().height())))
        self.viewport().update()
        self.current_changed.emit(self.page.files[paths[-1]])
