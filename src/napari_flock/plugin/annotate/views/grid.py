"""The grid of tiles. It only ever touches the rows in view, so its speed does not depend on their number."""

from qtpy.QtCore import QEvent, QPoint, QRect, QSize, Qt, Signal
from qtpy.QtGui import QHelpEvent, QKeyEvent, QMouseEvent, QPainter, QPaintEvent, QPen, QPixmap, QResizeEvent
from qtpy.QtWidgets import QAbstractScrollArea, QFrame, QToolTip, QWidget

from napari_flock.plugin.annotate.state.page import Page, TileChoice
from napari_flock.plugin.annotate.views.loader import ThumbnailLoader
from napari_flock.plugin.annotate.views.tile import describe, draw_tile, is_in_view, start_drawing
from napari_flock.plugin.qt.worker import plain_tooltip

# Ticks are made, and copied for undo, on the GUI thread, which more would stall.
MOST_TICKED_AT_ONCE = 20_000

# Pixels: room for the frame of the current tile.
GAP = 6
Key, Modifier, Button = Qt.Key, Qt.KeyboardModifier, Qt.MouseButton
_CHOICE_KEYS = {
    Key.Key_Y: TileChoice.YES,
    Key.Key_Space: TileChoice.YES,
    Key.Key_N: TileChoice.NO,
    Key.Key_S: TileChoice.SKIP,
}


class Grid(QAbstractScrollArea):
    """Shows a `Page`, and ticks it by mouse and keyboard.

    Attributes
    ----------
    changed : Signal()
        A tick changed, or more tiles have been seen.
    turned, current_changed, opened : Signal(int)
        The file of a new page's first tile, of the tile that was moved to, or of one asked for in the viewer.
    refused : Signal(str)
    """

    changed = Signal()
    turned = Signal(int)
    current_changed = Signal(int)
    opened = Signal(int)
    refused = Signal(str)

    def __init__(self, loader: ThumbnailLoader, parent: QWidget | None = None) -> None:
        super().__init__(parent)
        self.page = Page.empty("")
        self.current = 0
        self.is_frozen = False
        self._loader = loader
        self._anchor = 0
        self._anchor_choice: TileChoice | None = None
        self._is_dragging = False
        self.setFrameShape(QFrame.Shape.NoFrame)
        self.setFocusPolicy(Qt.FocusPolicy.StrongFocus)
        self.setContextMenuPolicy(Qt.ContextMenuPolicy.PreventContextMenu)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setVerticalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOn)
        self.setAccessibleName("Images")
        self.setMinimumHeight(110)
        loader.loaded.connect(self.viewport().update)

    def sizeHint(self) -> QSize:
        """Ask for five columns."""
        return QSize(5 * self._wanted_pitch + 20, 3 * self._wanted_pitch)

    def show_page(self, page: Page, *, keep_place: bool = False) -> None:
        """Show another page, from its top unless it takes the place of one much like it."""
        self.page, self.is_frozen, self._is_dragging = page, False, False
        self.current = self._anchor = min(self.current, max(0, len(page) - 1)) if keep_place else 0
        self._anchor_choice = TileChoice.YES
        self.lay_out()
        if not keep_place:
            self.verticalScrollBar().setValue(0)
            if len(page):
                self.turned.emit(int(page.files[0]))
        self.changed.emit()

    def stop_loading_ahead(self) -> None:
        """Leave the cores to the making of the next page."""
        self.page.upcoming = []
        self._loader.want([])

    def lay_out(self) -> None:
        """Fit the scroll bar to the page and to the tiles' size."""
        bar, rows = self.verticalScrollBar(), -(-len(self.page) // self.columns)
        bar.setRange(0, min(2**31 - 1, max(0, rows * self._pitch - self.viewport().height())))
        bar.setPageStep(self.viewport().height())
        bar.setSingleStep(self._pitch // 3)
        self.viewport().update()

    @property
    def columns(self) -> int:
        """The number of tiles in a row."""
        return max(1, round(self.viewport().width() / self._wanted_pitch))

    @property
    def capacity(self) -> int:
        """The number of tiles that are in view at once."""
        return self.columns * max(1, int(self.viewport().height() / self._pitch + 0.1))

    def box(self, tile: int) -> QRect:
        """Return where a tile is in the viewport."""
        row, column = divmod(tile, self.columns)
        pitch, top = self._pitch, self.verticalScrollBar().value()
        return QRect(column * pitch + GAP // 2, row * pitch + GAP // 2 - top, pitch - GAP, pitch - GAP)

    def tick_all(self, choice: TileChoice | None = TileChoice.YES) -> None:
        """Tick every tile that has no tick yet; on a page of suggestions, every one that has been seen."""
        page = self.page
        if choice is None:
            if page.ticks and not self.is_frozen:
                page.begin_gesture()
                page.ticks.clear()
                self.show_ticks()
        elif self._may_tick(len(tiles := page.seen if page.rest_is_no else range(len(page)))):
            page.begin_gesture()
            page.choose([tile for tile in tiles if page.choice(tile) is None], choice)
            self.show_ticks()

    def handle_key(self, event: QKeyEvent) -> None:
        """Move or tick. The panel sends its keys here, wherever in it the focus is."""
        key, shift = event.key(), bool(event.modifiers() & Modifier.ShiftModifier)
        steps = {Key.Key_Left: -1, Key.Key_Right: 1, Key.Key_Up: -self.columns, Key.Key_Down: self.columns}
        steps |= {Key.Key_PageUp: -self.capacity, Key.Key_PageDown: self.capacity}
        steps |= {Key.Key_Home: -len(self.page), Key.Key_End: len(self.page)}
        if key == Key.Key_Escape:
            self.tick_all(None)
        elif not len(self.page):
            return
        elif key in steps:
            self._move(self.current + steps[key])
            if shift:
                self._extend(self.current)
        elif key == Key.Key_A:
            self.tick_all(TileChoice.NO if shift else TileChoice.YES)
        elif key == Key.Key_V:
            self.opened.emit(int(self.page.files[self.current]))
        elif key in _CHOICE_KEYS and not event.modifiers() & Modifier.ControlModifier:
            choice = _CHOICE_KEYS[key]
            self._start(self.current, self.page.toggled(self.current, choice) if key == Key.Key_Space else choice)
            self._move(self.current + (key != Key.Key_Space))

    def keyPressEvent(self, event: QKeyEvent) -> None:
        """Leave all keys to the panel."""
        event.ignore()

    def mousePressEvent(self, event: QMouseEvent) -> None:
        """Tick a tile, or with Shift all from the last one."""
        if (tile := self._tile_at(event.position().toPoint())) is None:
            return
        self._move(tile, scroll=False)
        if event.modifiers() & Modifier.ShiftModifier:
            self._extend(tile)
            return
        skips = event.button() == Button.MiddleButton or event.modifiers() & Modifier.ControlModifier
        choice = TileChoice.SKIP if skips else TileChoice.NO if event.button() == Button.RightButton else TileChoice.YES
        self._start(tile, self.page.toggled(tile, choice))
        self._is_dragging = not self.is_frozen

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        """Give the first tile's choice to the rectangle that is dragged out from it."""
        tile = self._tile_at(event.position().toPoint())
        if not self._is_dragging or self.is_frozen or tile is None or tile == self.current:
            return
        self._move(tile)
        rows, columns = (
            sorted(pair) for pair in zip(*(divmod(t, self.columns) for t in (self._anchor, tile)), strict=True)
        )
        tiles = [r * self.columns + c for r in range(rows[0], rows[1] + 1) for c in range(columns[0], columns[1] + 1)]
        self.page.restart_gesture()
        self.page.choose([tile for tile in tiles if tile < len(self.page)], self._anchor_choice)
        self.show_ticks()

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        """End a drag."""
        self._is_dragging = False

    def mouseDoubleClickEvent(self, event: QMouseEvent) -> None:
        """Open a tile in the viewer, taking back the tick of the first click."""
        tile = self._tile_at(event.position().toPoint())
        if event.button() != Button.LeftButton or tile != self.current:
            self.mousePressEvent(event)
            return
        if self.page.can_undo and not self.is_frozen:
            self.page.undo()
            self.show_ticks()
        self.opened.emit(int(self.page.files[self.current]))

    def viewportEvent(self, event: QEvent) -> bool:
        """Name the tile under the pointer."""
        if isinstance(event, QHelpEvent) and (tile := self._tile_at(event.pos())) is not None:
            picture = self._loader.get(int(self.page.files[tile]))
            words = picture if isinstance(picture, str) else describe(self.page.sign(tile))
            lines = filter(None, (self.page.path(tile), words, self.page.caption(tile)))
            QToolTip.showText(event.globalPos(), plain_tooltip("\n".join(lines)), self)
            return True
        return bool(super().viewportEvent(event))

    def resizeEvent(self, event: QResizeEvent) -> None:
        """Wrap the rows anew."""
        self.lay_out()

    def paintEvent(self, event: QPaintEvent) -> None:
        """Draw the tiles in view, note which have been seen, and ask for those of the next screen too."""
        page, area, ink = self.page, self.viewport().rect(), self.palette().windowText().color()
        first = self.verticalScrollBar().value() // self._pitch * self.columns
        last_row = (self.verticalScrollBar().value() + area.height()) // self._pitch
        count, n_seen = (last_row + 1) * self.columns - first, len(page.seen)
        near = page.files[first : first + 2 * count].tolist()
        self._loader.want(near[:count], near[count:] + page.upcoming)
        with QPainter(self.viewport()) as painter:
            start_drawing(painter, area, ink, "" if len(page) else page.empty_text)
            for tile in range(first, min(len(page), first + count)):
                box, picture = self.box(tile), self._loader.get(int(page.files[tile]))
                draw_tile(painter, box, picture, self.page.sign(tile), page.caption(tile), ink)
                if is_in_view(box, area) and isinstance(picture, QPixmap):
                    page.seen.add(tile)
                if tile == self.current:
                    painter.setPen(QPen(ink, 2))
                    painter.setBrush(Qt.BrushStyle.NoBrush)
                    painter.drawRect(box.adjusted(-2, -2, 2, 2))
        if len(page.seen) != n_seen:
            self.changed.emit()

    @property
    def _wanted_pitch(self) -> int:
        return round(self._loader.look.side / self.devicePixelRatioF()) + GAP

    @property
    def _pitch(self) -> int:
        return max(2 * GAP, self.viewport().width() // self.columns)

    def _tile_at(self, point: QPoint) -> int | None:
        row, column = (point.y() + self.verticalScrollBar().value()) // self._pitch, point.x() // self._pitch
        tile = row * self.columns + column
        return tile if 0 <= column < self.columns and 0 <= tile < len(self.page) else None

    def _move(self, tile: int, *, scroll: bool = True) -> None:
        self.current = max(0, min(len(self.page) - 1, tile))
        box, bar = self.box(self.current), self.verticalScrollBar()
        if scroll:
            bar.setValue(bar.value() + min(box.top() - GAP // 2, max(0, box.bottom() - self.viewport().height())))
        self.viewport().update()
        self.current_changed.emit(int(self.page.files[self.current]))

    def _start(self, tile: int, choice: TileChoice | None) -> None:
        if self._may_tick(1):
            self._anchor, self._anchor_choice = tile, choice
            self.page.begin_gesture()
            self.page.choose([tile], choice)
            self.show_ticks()

    def _extend(self, tile: int) -> None:
        tiles = range(min(tile, self._anchor), max(tile, self._anchor) + 1)
        if self._may_tick(len(tiles)):
            self.page.begin_gesture()
            self.page.choose(tiles, self._anchor_choice)
            self.show_ticks()

    def _may_tick(self, count: int) -> bool:
        if count > MOST_TICKED_AT_ONCE:
            self.refused.emit(f"At most {MOST_TICKED_AT_ONCE:,} images are ticked at once. Narrow the list first.")
        return 0 < count <= MOST_TICKED_AT_ONCE and not self.is_frozen

    def show_ticks(self) -> None:
        """Redraw after the ticks have changed."""
        self.viewport().update()
        self.changed.emit()
