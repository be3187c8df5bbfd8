"""The plot of hits on each page."""

from collections.abc import Sequence

from qtpy.QtCore import QRectF, Qt
from qtpy.QtGui import QColor, QPainter, QPaintEvent
from qtpy.QtWidgets import QWidget

from napari_flock.annotation.project.history import PageHits

# Pixels. A few pages still look like bars, and among many each keeps two pixels and a gap.
_WIDEST_BAR = 14
_NARROWEST_BAR = 3


class HitsPlot(QWidget):
    """A bar for each page of suggestions: the share of it that was marked yes. Falling bars mean few are left."""

    def __init__(self) -> None:
        super().__init__()
        self.pages: list[PageHits] = []
        self.setFixedHeight(30)
        self.setAccessibleName("Hits on each page")

    def show_pages(self, pages: Sequence[PageHits]) -> None:
        """Plot those of the pages that the model chose."""
        self.pages = [page for page in pages if page.mode not in ("review", "audit", "threshold") and page.answered]
        recent = ", ".join(f"{page.hits} of {page.answered}" for page in self.pages[-8:])
        self.setToolTip(
            "<p>The share of each page that you marked yes; grey for pages other than the likeliest. When the bars "
            f"stay low, few are left to find: go to Finish.</p><p>Last pages: {recent or 'none yet'}</p>"
        )
        self.update()

    def paintEvent(self, event: QPaintEvent) -> None:
        """Draw as many of the latest pages as fit, and the last one's figures."""
        last = self.pages[-1] if self.pages else None
        text = f"Hits per page\nlast: {last.hits} of {last.answered}" if last else "Hits per page\nnone yet"
        with QPainter(self) as painter:
            font = painter.font()
            font.setPixelSize(11)
            painter.setFont(font)
            painter.setPen(self.palette().windowText().color())
            left = painter.drawText(self.rect(), Qt.AlignmentFlag.AlignVCenter, text).right() + 8
            room, height = max(1, self.width() - left), self.height() - 1
            painter.fillRect(QRectF(left, height, room, 1), QColor(128, 128, 128, 160))
            pages = self.pages[-max(1, room // _NARROWEST_BAR) :]
            width = min(_WIDEST_BAR, room / max(1, len(pages)))
            for place, page in enumerate(pages):
                x, filled = left + place * width, height * page.hits / page.answered
                painter.fillRect(QRectF(x, 0, width - 1, height), QColor(128, 128, 128, 45))
                color = QColor("#1a9e55" if page.mode == "likeliest" else "#8a919c")
                painter.fillRect(QRectF(x, height - filled, width - 1, filled), color)
