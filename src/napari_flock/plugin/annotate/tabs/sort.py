"""The tab that sorts the folder into classes."""

import threading
import time
from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from qtpy.QtGui import QPixmap

from napari_flock.annotation.project.classing import NO_CLASS
from napari_flock.plugin.annotate.state.page import Actions, Page
from napari_flock.plugin.annotate.state.session import FolderSession
from napari_flock.plugin.annotate.state.sort_page import Moves, SortPage
from napari_flock.plugin.annotate.tabs.tab import DOUBLE_PRESS_SECONDS, PageRequest, Tab
from napari_flock.plugin.annotate.views.board import Board
from napari_flock.plugin.annotate.views.class_keys import ClassKeys
from napari_flock.plugin.annotate.views.loader import ThumbnailLoader
from napari_flock.plugin.qt.controls import button, row
from napari_flock.plugin.qt.worker import Worker, plain_label, plain_tooltip

if TYPE_CHECKING:
    from napari_flock.annotation.annotator import Annotator
    from napari_flock.annotation.results import SortingEstimate

# About two screens. Smaller pages learn a little more from each image, and cost more rounds.
_PAGE = 50
# Work that can wait lets the page's thumbnails load first, and a run of moves end.
_PAUSE_SECONDS = 0.3
_START = (
    "Type the names of the classes in the box at the top, with commas between them, and press Enter.\n\n"
    "Or start from the groups that the folder has by itself, and name those."
)
_NOT_YET = "After a page or two, this says how many of the rest would be wrong."
_KEYS = "Move: 1 to 0, drag · Skip: S · Many: Shift, Ctrl, A · Accept: Enter"


class _Made(NamedTuple):
    """A page, with how the folder stands."""

    page: SortPage
    tally: str = ""
    can_predict: bool = False
    empty_text: str = _START


class SortTab(Tab):
    """Shows pages on a `Board` of its own, in place of the grid. ``page_size`` returns a chosen size, or 0."""

    def __init__(self, session: FolderSession, loader: ThumbnailLoader, page_size: Callable[[], int]) -> None:
        super().__init__(session)
        self._loader, self._page_size = loader, page_size
        self._holds_page = self._at_random = False
        self._skipped: set[str] = set()
        self._former_moves: Moves = {}  # So that a page that is undone comes back with its moves.
        self._shown_at = 0.0
        self.estimator, self.rehearser = Worker(self), Worker(self)
        self._rehearsed: dict[str, str] = {}
        self.class_keys = ClassKeys()
        self.board = Board(loader, self.class_keys)
        self.tally, self.estimate, keys = plain_label(), plain_label(), plain_label(_KEYS)
        for small in (self.tally, self.estimate, keys):
            small.setStyleSheet("font-size: 11px;")
        self.groups_button = button(
            "Start from the folder's groups",
            "DCPSO finds the groups, and each becomes a class.",
            self.start_from_groups,
        )
        self.labels_button = button("Use my labels", "Make all labels classes: an image has just one.", self.use_labels)
        self.check_button = button(
            "Check", "Sort a page of random images. It teaches less, and narrows the estimate.", self.check
        )
        self.predict_button = button(
            "Label the rest", "Give every other image its likeliest class. Marks are never changed.", self.predict
        )
        self._starting = row(self.groups_button, self.labels_button, stretch=self.groups_button)
        self._finishing = row(self.tally, self.check_button, self.predict_button, stretch=self.tally)
        for part in (self._starting, self.class_keys, self.board, self._finishing, self.estimate, keys):
            self.rows.addWidget(part, int(part is self.board))
        self.estimator.failed.connect(self.estimate.setText)
        self.board.changed.connect(self._rehearse)
        self.setFocusProxy(self.board)
        self.shown(Page.empty(""))

    def open_folder(self, *, is_same: bool) -> None:
        """Forget the page, whose file numbers are those of the last scan. Its moves will lead the next one."""
        self._former_moves = self._former_moves if is_same else {}
        self._holds_page, self._skipped = False, set()
        self.estimator.cancel()
        self.rehearser.cancel()
        self.board.show_page(SortPage(moves=self.session.moves), "Preparing the first page…")

    def maker(self) -> Callable[[PageRequest], Page]:
        """Return the function that proposes a page. The one on show keeps its images until it is accepted."""
        holds_page, size = self._holds_page, self._page_size() or _PAGE
        held = list(self.board.page.files if holds_page else self.session.moves)
        skipped, at_random = frozenset(self._skipped), self._at_random
        self.board.is_frozen, self._rehearsed = True, {}
        self.estimator.cancel()
        self.rehearser.cancel()

        def make(request: PageRequest) -> Page:
            annotator = request.annotator
            if not (classes := annotator.classes_with(request.label) or annotator.classes):
                return Page.empty("", _Made(SortPage()))
            present = [path for path in held if annotator.catalogue.listing.find(path) >= 0]
            proposed = annotator.propose(classes, images=present, wait=False) if present else {}
            if room := 0 if holds_page and proposed else max(0, size - len(proposed)):
                more = partial(annotator.propose, classes, room, at_random=at_random, wait=False)
                # Skipped images come round again only when nothing else is left.
                proposed = proposed | more(exclude=skipped | proposed.keys()) or more()
            files = dict(zip(proposed, annotator.numbers(proposed).tolist(), strict=True))
            found = annotator.class_of_each(classes)
            predicted = ((found.places != NO_CLASS) & ~found.is_marked).sum()
            tally = f"{found.is_marked.sum():,} sorted · " + f"{predicted:,} predicted · " * bool(predicted)
            tally += f"{found.n_classless:,} with no class"
            can_predict = bool(files) and any(map(annotator.has_examples, classes))
            done = "Every image is sorted. Check them under Review, or export them."
            return Page.empty("", _Made(SortPage(classes, files, proposed), tally, can_predict, done))

        return make

    def shown(self, page: Page) -> None:
        """Put the page on the board, and start on the estimate."""
        former = self.board.page
        made: _Made = page.detail or _Made(SortPage(former.classes), empty_text=page.empty_text)
        new = made.page
        new.moves = self.session.moves
        has_returned = not self._holds_page and not new.moves.keys().isdisjoint(new.files)
        if page.detail and new.classes:
            self._put_away(new.moves.keys() - new.files.keys())
            new.moves.update({path: self._former_moves.pop(path) for path in new.files if path in self._former_moves})
        if has_returned:
            new.earlier = [{}]
            self.session.said.emit(
                f"Moves that you had not accepted are back: {len(new.moves):,}. Undo takes them away."
            )
        if self._holds_page:
            # What has been looked at stays where it is, whatever the model thinks by now.
            new.proposed |= {path: name for path in new.files if (name := former.proposed.get(path)) in new.classes}
            new.seen, new.earlier, new.later = former.seen & new.files.keys(), former.earlier, former.later
            new.seen -= {path for path in new.seen if new.class_of(path) != former.class_of(path)}
        self._holds_page, self._at_random, self._shown_at = bool(new.files), False, time.monotonic()
        self.board.show_page(new, made.empty_text)
        self._starting.setVisible(not new.classes)
        self.labels_button.setVisible(len(self.session.labels) > 1)
        self._finishing.setVisible(bool(new.classes))
        self.tally.setText(made.tally)
        for control in (self.predict_button, self.check_button):
            control.setEnabled(made.can_predict)
        self.estimate.setEnabled(False)  # The last figures stay, dimmed, so that the board keeps its size.
        if made.can_predict:
            self._start_estimate(new.classes)
        else:
            self._show_estimate(None)

    def actions_offered(self) -> Actions:
        """Return what can be done with the page."""
        page = self.board.page
        answers, action = page.answers(), "Accept"
        if unseen := len(page) - len(page.seen):
            action, hint = "Next screen", f"Move the wrong ones. {unseen} more are out of view."
        elif len(answers) < len(page):
            hint = f"Accept records {len(answers)}, and skips {len(page) - len(answers)} with no class."
        else:
            hint = f"Accept records {len(answers)}, of which you moved {sum(map(page.is_moved, answers))}."
        return Actions(action, hint * bool(len(page)), bool(len(page)), bool(page.earlier), bool(page.later))

    def accept(self) -> None:
        """Record the page. While part of it has not been seen, show that part instead."""
        board, page = self.board, self.board.page
        # The second half of a double press would accept what nobody has looked at.
        if board.is_frozen or not len(page) or time.monotonic() - self._shown_at < DOUBLE_PRESS_SECONDS:
            return
        if len(page.seen) < len(page):
            self._shown_at = time.monotonic()
            board.show_unseen()
            return
        answers: Moves = {
            p: name for p, name in page.answers().items() if isinstance(self._loader.get(page.files[p]), QPixmap | None)
        }

        def work(annotator: "Annotator") -> list[str] | None:
            # Assigning would bring back a class that another window has renamed or deleted.
            return annotator.assign(answers, overwrite=False) if {*answers.values()} <= {*annotator.labels} else None

        def done(kept: list[str] | None) -> None:
            if kept is None:
                self.session.report("Another window has changed the classes. Look over this page again.")
                return
            self._skipped |= page.files.keys() - answers.keys()
            self._let_go()
            note = f"Another window had just sorted {len(kept):,} of these otherwise. Its classes were kept."
            self.session.report(note * bool(kept))

        self.estimator.cancel()
        board.is_frozen = self.session.write(work, done, stopped=lambda: setattr(board, "is_frozen", False))

    def turn(self, *, back: bool) -> bool:
        """Undo or redo a move. Returns False if there is none."""
        if is_turned := not self.board.is_frozen and self.board.page.turn(back=back):
            self.board.lay_out()
        return is_turned

    def start_afresh(self) -> None:
        """Let go of the page, since a saved action was undone or redone, unless a person has moved images on it."""
        if not self.board.page.earlier:
            self._let_go()
            self._skipped = set()

    def replace_class(self, old: str, new: str) -> None:
        """Keep the images of a class together when it is renamed or merged."""
        self.board.page.replace_class(old, new)
        self._former_moves |= {path: new for path, name in self._former_moves.items() if name == old}
        self.board.lay_out()

    def start_from_groups(self) -> None:
        """Make classes of the folder's own groups."""
        size = self._page_size() or _PAGE

        def done(names: list[str]) -> None:
            self.session.label = names[0]
            self.session.report(f"Found {len(names)} groups. Double-click a heading to name it. Edit merges them.")

        self.session.run("Finding the groups", lambda annotator, **job: annotator.start_from_groups(size, **job), done)

    def use_labels(self) -> None:
        """Make classes of the labels that there are."""
        self.session.write(lambda annotator: annotator.add_classes(annotator.labels))

    def check(self) -> None:
        """Show a page of random images."""
        if not self._has_moves():
            self._let_go()
            self._at_random = True
            self.ask_again()

    def predict(self) -> None:
        """Give every other image its likeliest class."""
        classes = self.board.page.classes
        if not self._has_moves():
            self.session.run(
                "Labelling the rest",
                lambda annotator, **job: annotator.predict_classes(classes, **job),
                lambda counts: self.session.report(
                    f"{sum(counts.values()):,} images have a predicted class. Get the results under Export."
                ),
            )

    def _let_go(self) -> None:
        self._holds_page = False
        self.board.page.moves = dict(self.session.moves)  # It stays on screen until the next one is there.
        self._put_away(self.session.moves)

    def _put_away(self, paths: Iterable[str]) -> None:
        self._former_moves |= {path: self.session.moves.pop(path) for path in list(paths)}

    def _has_moves(self) -> bool:
        if moved := any(map(self.board.page.is_moved, self.board.page.files)):
            self.session.failed.emit("Accept this page first, so that your moves count.")
        return moved

    def _start_estimate(self, classes: list[str]) -> None:
        annotator = self.session.annotator
        assert annotator is not None

        def work(_: object, cancel: threading.Event) -> "SortingEstimate | None":
            return None if cancel.wait(_PAUSE_SECONDS) else annotator.estimate_mistakes(classes, cancel=cancel)

        if annotator.is_indexed:
            self.estimator.start(work, self._show_estimate)
        else:
            self.estimate.setText("The estimate of mistakes comes when every image is indexed.")

    def _rehearse(self) -> None:
        """Whenever the person pauses, make the page that would come next, and load its thumbnails."""
        annotator, page, size = self.session.annotator, self.board.page, self._page_size() or _PAGE
        answers = page.answers()
        if annotator is None or self.board.is_frozen or answers == self._rehearsed or not annotator.is_indexed:
            return
        self._rehearsed, left_out = answers, self._skipped | page.files.keys()

        def work(_: object, cancel: threading.Event) -> list[int]:
            is_idle = not cancel.wait(_PAUSE_SECONDS) and answers
            return annotator.parts.sorter.rehearse(page.classes, answers, size, exclude=left_out) if is_idle else []

        def done(files: list[int]) -> None:
            self.board.page.upcoming = files
            self.board.viewport().update()

        self.rehearser.start(work, done)

    def _show_estimate(self, estimate: "SortingEstimate | None") -> None:
        self.estimate.setText(str(estimate or _NOT_YET * bool(len(self.board.page))))
        self.estimate.setEnabled(True)
        lines = [f"{a} and {b}: about {count:,.0f}" for a, b, count in estimate.confusions[:8]] if estimate else []
        self.estimate.setToolTip(plain_tooltip("\n".join(lines)))
