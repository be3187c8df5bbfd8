"""The tab that shows a label's sub-concepts, and accepts one whole."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from qtpy.QtCore import QSize, Qt
from qtpy.QtGui import QIcon
from qtpy.QtWidgets import QListView, QListWidget, QListWidgetItem

from napari_flock.plugin.annotate.state.page import Page, TileChoice
from napari_flock.plugin.annotate.state.session import FolderSession
from napari_flock.plugin.annotate.tabs.tab import PageRequest, Tab
from napari_flock.plugin.annotate.views.loader import Look, ThumbnailLoader, render, to_pixmap
from napari_flock.plugin.qt.controls import button

if TYPE_CHECKING:
    from napari_flock.annotation.results import Group

# Pictures for each group, and their side. More or larger ones leave fewer groups in view.
_EXAMPLES = 3
_SIDE = 36


class _Groups(NamedTuple):
    groups: list["Group"]
    strips: list[np.ndarray]
    chosen: int


class GroupsTab(Tab):
    """Lists the groups with examples and counts; the grid pages through the chosen one."""

    def __init__(self, session: FolderSession, loader: ThumbnailLoader) -> None:
        super().__init__(session)
        self._loader = loader
        self._page = Page.empty("")
        self._example: str | None = None
        self.list = QListWidget()
        self.list.setViewMode(QListView.ViewMode.IconMode)
        self.list.setMovement(QListView.Movement.Static)
        self.list.setWrapping(False)
        self.list.setToolTip("Each look of the label: how many are marked yes, and how many more seem to belong.")
        self.list.setIconSize(QSize(_EXAMPLES * _SIDE, _SIDE))
        self.list.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.list.setVerticalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.list.setFixedHeight(_SIDE + 44)
        self.accept_button = button(
            "Accept the whole group",
            "The tiles that you have seen become yes marks, unless you crossed or skipped them. The members that you "
            "have not seen become predictions. Undo takes all of it back.",
            self.accept,
        )
        self.rows.addWidget(self.list)
        self.rows.addWidget(self.accept_button)
        self.list.currentRowChanged.connect(self._on_chosen)

    def reset(self) -> None:
        """Go back to the largest group."""
        self._example = None

    def maker(self) -> Callable[[PageRequest], Page]:
        """Return the function that lists the groups, and the chosen one's members."""
        example, scale, look = self._example, self.session.scale, self._loader.look
        self.accept_button.setEnabled(False)
        small = Look(_SIDE, look.channels, look.gain)

        def make(request: PageRequest) -> Page:
            annotator = request.annotator
            if not (groups := annotator.groups(request.label, wait=False)):
                return Page.empty("Groups are the different looks that a label has. Mark some images yes under Find.")
            assert scale is not None
            strips = [np.zeros((_SIDE, _EXAMPLES * _SIDE, 3), np.uint8) for _ in groups]
            for group, strip in zip(groups, strips, strict=True):
                for place, file in enumerate(annotator.numbers(_faces(group)[:_EXAMPLES])):
                    if not isinstance(rgb := render(annotator.thumbnails, scale, file, small), str):
                        strip[: rgb.shape[0], place * _SIDE : place * _SIDE + rgb.shape[1]] = rgb
            # Groups change as marks come in, so the chosen one is known by an example and not by its place.
            chosen = next((place for place, group in enumerate(groups) if example in _faces(group)), 0)
            members = [path for path in groups[chosen].members if path not in request.skipped][: request.size]
            empty = "No unmarked image is predicted to belong to this group."
            detail = _Groups(groups, strips, chosen)
            return request.page(members, mode="group", rest_is_no=True, empty_text=empty, detail=detail)

        return make

    def shown(self, page: Page) -> None:
        """List the groups."""
        self._page = page
        groups, strips, chosen = page.detail or ([], [], -1)
        self.list.blockSignals(True)
        self.list.clear()
        for group, strip in zip(groups, strips, strict=True):
            icon = QIcon(pixmap := to_pixmap(strip))
            icon.addPixmap(pixmap, QIcon.Mode.Selected)
            self.list.addItem(QListWidgetItem(icon, f"{len(group.examples):,} + {len(group.members):,} more"))
        self.list.setCurrentRow(chosen)
        self.list.blockSignals(False)
        count = len(groups[chosen].members) if groups else 0
        self.accept_button.setText(f"Accept all {count:,} of this group" if count else "Accept the whole group")
        self.accept_button.setEnabled(bool(count and len(page)))

    def accept(self) -> None:
        """Mark the tiles that were seen, and predict the rest of the group."""
        page, session, label = self._page, self.session, self.session.label
        group = page.detail.groups[page.detail.chosen]
        members = set(group.members)
        choices = {page.path(tile): TileChoice.YES for tile in page.unticked() if page.path(tile) in members}
        choices |= {path: tick.choice for path, tick in page.ticks.items() if path in members}
        skipped = session.skipped[label] | {path for path, choice in choices.items() if choice is TileChoice.SKIP}
        answers: dict[str, Any] = {
            path: choice.value for path, choice in choices.items() if choice is not TileChoice.SKIP
        }
        group = group._replace(members=[path for path in group.members if path not in skipped])

        def done(count: int) -> None:
            for path in choices:
                page.ticks.pop(path, None)
            session.skipped[label] = skipped
            session.report(f"Marked the {len(answers):,} that you saw, and predicted yes for {count:,} more.")

        session.run(
            "Accepting the group", lambda a, **_: a.accept_group(label, group, answers=answers, wait=False), done
        )

    def _on_chosen(self, place: int) -> None:
        if self._page.detail and place >= 0:
            self._example = next(iter(_faces(self._page.detail.groups[place])), None)
            self.ask_again()


def _faces(group: "Group") -> list[str]:
    """Return the images that stand for a group. One that was learned in another folder has no examples here."""
    return group.examples or group.members
