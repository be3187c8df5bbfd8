"""The stages of the job as tabs, each only as tall as it needs to be, so that the class table has the rest."""

from qtpy.QtCore import QEvent, QObject, QSize, Signal
from qtpy.QtWidgets import QFrame, QScrollArea, QSizePolicy, QTabBar, QVBoxLayout, QWidget

from napari_flock.plugin.qt.worker import plain_tooltip

IMAGE, CLASSES, CORRECT, MEASURE, HAND_ON = "Image", "Classes", "Correct", "Measure", "Hand on"

_TIPS = {
    IMAGE: "What to classify, and how.",
    CLASSES: "How many classes there are, and what they look like.",
    CORRECT: "Teach the classes that you mean, with a few strokes.",
    MEASURE: "Objects, accuracy and change.",
    HAND_ON: "Save labels, table and model for other programs.",
}
_LEAST_HEIGHT = 60  # Two rows of controls, in a dock that has been squeezed.


class _FittedArea(QScrollArea):
    """Asks for the height of its content, and scrolls only if it gets less."""

    def sizeHint(self) -> QSize:
        content = self.widget()
        height = max(content.heightForWidth(self.viewport().width()), content.minimumSizeHint().height())
        return QSize(1, height + 2 * self.frameWidth())

    def minimumSizeHint(self) -> QSize:
        return QSize(1, _LEAST_HEIGHT)

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if event.type() in (QEvent.Type.LayoutRequest, QEvent.Type.Resize):
            self.updateGeometry()
        return bool(super().eventFilter(watched, event))


class Stages(QWidget):
    """A page for each stage. Until there is a result, only the first shows, and there are no tabs.

    Attributes
    ----------
    changed : Signal()
        Another page is shown.
    """

    changed = Signal()

    def __init__(self, first: QWidget) -> None:
        super().__init__()
        self._pages: dict[str, QWidget] = {}
        self.tabs = QTabBar()
        self.tabs.setDrawBase(False)
        self.tabs.setUsesScrollButtons(False)
        self.tabs.setStyleSheet("QTabBar::tab { padding: 4px 3px; }")
        self.tabs.hide()
        body = QWidget()
        self._body = QVBoxLayout(body)
        self._body.setContentsMargins(0, 0, 0, 0)
        self.scroll_area = _FittedArea()
        self.scroll_area.setWidgetResizable(True)
        self.scroll_area.setFrameShape(QFrame.Shape.NoFrame)
        self.scroll_area.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Preferred)
        self.scroll_area.setWidget(body)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.setSpacing(4)
        layout.addWidget(self.tabs)
        layout.addWidget(self.scroll_area)
        self.add(IMAGE, first)
        self.tabs.currentChanged.connect(self._show_page)

    @property
    def current(self) -> str:
        """The title of the page that is shown."""
        return list(self._pages)[self.tabs.currentIndex()]

    def add(self, title: str, page: QWidget) -> None:
        """Add a page after the others."""
        self._pages[title] = page
        self._body.addWidget(page)
        self.tabs.setTabToolTip(self.tabs.addTab(title), plain_tooltip(_TIPS[title]))
        page.setVisible(title == self.current)

    def go_to(self, title: str) -> None:
        """Show a page."""
        self.tabs.setCurrentIndex(list(self._pages).index(title))

    def enable(self, title: str, is_enabled: bool) -> None:
        """Let a page be chosen, or not."""
        self.tabs.setTabEnabled(list(self._pages).index(title), is_enabled)

    def offer_all(self, has_result: bool) -> None:
        """Show the tabs, or else only the first page."""
        self.tabs.setVisible(has_result)
        if not has_result:
            self.go_to(IMAGE)

    def _show_page(self) -> None:
        for title, page in self._pages.items():
            page.setVisible(title == self.current)
        self.changed.emit()
