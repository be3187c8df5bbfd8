"""The line that tells of anything amiss with the folder."""

from collections.abc import Callable
from functools import partial

from qtpy.QtWidgets import QPushButton, QWidget

from napari_flock.plugin.qt.controls import button, row
from napari_flock.plugin.qt.worker import plain_label

Offer = tuple[str, Callable[[], object]]


class Notice(QWidget):
    """A sentence with buttons that put the matter right. It takes no room while there is nothing to say."""

    def __init__(self) -> None:
        super().__init__()
        self.text = plain_label()
        self.buttons: list[QPushButton] = [button("", "", partial(self._take, place)) for place in range(2)]
        self._offers: tuple[Offer, ...] = ()
        row(self.text, *self.buttons, button("✕", "Hide this note.", self.hide), stretch=self.text, inside=self)
        self.hide()

    def tell(self, text: str, *offers: Offer) -> None:
        """Show a sentence, with up to two things to do about it."""
        self.text.setText(text)
        self._offers = offers
        for place, offered in enumerate(self.buttons):
            offered.setText(offers[place][0] if place < len(offers) else "")
            offered.setToolTip("")
            offered.setVisible(place < len(offers))
        self.show()

    def _take(self, place: int) -> None:
        self.hide()
        self._offers[place][1]()
