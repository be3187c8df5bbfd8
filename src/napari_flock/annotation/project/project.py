"""A folder tied to its marks file: scanning, staying in step with other windows, and writing actions."""

import os
import threading
import time
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from napari_flock.annotation.folder.cache import Cache
from napari_flock.annotation.folder.catalogue import Catalogue
from napari_flock.annotation.folder.channel_files import check_channel_pattern
from napari_flock.annotation.folder.remembered import recall, remember
from napari_flock.annotation.folder.scanning import Listing, scan
from napari_flock.annotation.project import private_copy
from napari_flock.annotation.project.actions import ENTRY, Action, State
from napari_flock.annotation.project.history import ActionHistory
from napari_flock.annotation.project.identity import Identities
from napari_flock.annotation.project.location import MARKS_NAME, PROJECT_NAME, is_private, locate_project
from napari_flock.annotation.project.other_projects import OtherProject, projects_around, with_unseen_marks
from napari_flock.annotation.project.statuses import CurrentAnswers
from napari_flock.annotation.project.store import Store
from napari_flock.errors import InputError, StorageError
from napari_flock.execution import Job, Progress

PathLike = str | os.PathLike[str]


class UndoStep(NamedTuple):
    """An action that was undone or redone."""

    title: str
    label: str | None
    """The label that it marked, if it marked just one page of one."""
    answers: dict[str, bool]
    """That page's answers."""


class Project:
    """A folder's files and the history of what was done with them. Any thread may call it.

    Attributes
    ----------
    folder, location : Path
        Where the images are, and where the marks and caches are.
    history : ActionHistory
        Up to date inside `reading` and `acting`.
    """

    def __init__(
        self, folder: PathLike, *, project: PathLike | None = None, join_channels: bool | str | None = None
    ) -> None:
        if isinstance(join_channels, str):
            check_channel_pattern(join_channels)
        self.folder = Path(folder).expanduser().resolve()
        if not self.folder.is_dir():
            raise InputError(f"{folder} is not a folder." if self.folder.exists() else f"There is no folder {folder}.")
        chosen, inside = Path(project).expanduser().resolve() if project else None, self.folder / PROJECT_NAME
        self.location = chosen or locate_project(self.folder, private_copy.belongs)
        # A project that can be read but not written is carried on in a copy.
        is_copy = not chosen and is_private(self.location) and (inside / MARKS_NAME).exists()
        self._store = Store(self.location, seed=inside if is_copy else None)
        try:
            if is_copy:
                private_copy.follow(self._store, inside)
        except BaseException:
            self._store.close()
            raise
        self._lock = threading.RLock()
        self._scanning = threading.RLock()
        with self._store.transaction(write=False):
            self.history = ActionHistory(inherited=self._store.last_action())
        self._tied: tuple[Identities, CurrentAnswers] | None = None
        self.cache, self.is_remembered = Cache(self.location), False
        if join_channels is not None:
            self.save_setting("channel_pattern", join_channels if isinstance(join_channels, str) else "")
            self.save_setting("join_channels", str(bool(join_channels)))
        joins = self.setting("join_channels") == "True"
        self.join_channels: bool | str = joins and (self.setting("channel_pattern") or True)

    def close(self) -> None:
        """Let go of the project. Nothing is saved here: every action was on disk when it returned."""
        with self._lock:
            self._store.close()

    def setting(self, name: str) -> str | None:
        """Return a choice that was saved with the project."""
        with self._lock:
            return self._store.setting(name)

    def save_setting(self, name: str, value: str) -> None:
        """Save a choice with the project."""
        with self._lock:
            self._store.save_setting(name, value)

    def model(self, key: str) -> bytes:
        """Return a saved model that was applied here."""
        with self._lock, self._store.transaction(write=False):
            return self._store.model(key)

    def copy_marks(self, project: PathLike) -> None:
        """Start a project in another place with this one's marks and history, unless there is one already."""
        Store(Path(project).resolve(), seed=self.location).close()

    def other_projects(self) -> list[OtherProject]:
        """Return the projects that have marks on these images which this one lacks, for `import_project`.

        They are those of folders above and below, and others of this folder, such as a private copy.
        """
        around = list(projects_around(self.folder, self.catalogue.subfolders))
        with closing(Store(self.location)) as store:  # A connection of its own, so that marking does not wait.
            return with_unseen_marks(around, self.folder, store)

    def scan(
        self, *, remembered: bool = False, progress: Progress | None = None, cancel: threading.Event | None = None
    ) -> None:
        """List the folder's images anew, and follow those that were renamed. The first use does so by itself.

        With ``remembered``, a large folder is taken to be as it was last scanned, until `has_changed` says otherwise.
        """
        job = Job(progress, cancel)
        with self._scanning:
            listing = recall(self.folder, self.cache, self.join_channels) if remembered else None
            self.is_remembered = listing is not None
            listing = listing or self._listed(job)
            identities = Identities(Catalogue(listing, self.cache, Cache(self.folder / PROJECT_NAME)))
            with self._lock, self._store.transaction(write=False):
                known = self._store.images(0)
            identities.extend(*known)
            moved = identities.follow(job)
            identities.catalogue.save()
            with self._lock:
                self._tied = identities, CurrentAnswers(self.history, identities)
            if moved:
                # Without room on the disk they are simply followed again next time.
                with suppress(StorageError), self._writing():
                    self._store.put_images(moved)

    def has_changed(self, *, progress: Progress | None = None, cancel: threading.Event | None = None) -> bool:
        """Look at every file, and tell whether the listing in use is out of date. `scan` takes the changes in."""
        old, new = self.catalogue.listing, self._listed(Job(progress, cancel))
        return not np.array_equal(old.keys ^ old.stamps, new.keys ^ new.stamps) or old.problems != new.problems

    def _listed(self, job: Job) -> Listing:
        listing = scan(self.folder, join_channels=self.join_channels, skip=self.location, job=job)
        remember(listing, self.cache, self.join_channels)
        return listing

    @property
    def catalogue(self) -> Catalogue:
        """The files as last scanned."""
        if self._tied is None:
            with self._scanning:
                if self._tied is None:
                    self.scan()
        assert self._tied is not None
        return self._tied[0].catalogue

    @property
    def paths(self) -> list[str]:
        """The path of every image, sorted."""
        return list(self.catalogue.paths)

    @property
    def problems(self) -> dict[str, str]:
        """The files that cannot be used, each with its reason. Complete once the folder is indexed."""
        return self.catalogue.problems()

    def numbers(self, paths: Iterable[Any]) -> np.ndarray:
        """Return the place of each path in `paths`, or say which is no image of this folder."""
        listing, numbers = self.catalogue.listing, []
        for path in [paths] if isinstance(paths, str | os.PathLike) else paths:
            if not isinstance(path, str) or (number := listing.find(path)) < 0:
                text = Path(path).as_posix().removeprefix(f"{self.folder.as_posix()}/")
                number = max(listing.find(unicodedata.normalize(form, text)) for form in ("NFC", "NFD"))
            if number < 0:
                hint = "It is new: call index()." if (self.folder / path).is_file() else "Paths look like a/1.png."
                raise InputError(f"“{path}” is not among the images of {self.folder}. {hint}")
            numbers.append(number)
        return np.array(numbers, np.int64)

    def last_label(self) -> str | None:
        """Return the label that was marked last."""
        with self.reading():
            done = (action for action in reversed(self.history.actions.values()) if action.state == State.DONE)
            return next((label for action in done for label in action.marks), None)

    def next_undo(self) -> str | None:
        """Return the title of the action that `undo` would take back."""
        with self.reading():
            return next((self.history.actions[number].title for number in self.history.own(State.DONE)[-1:]), None)

    def next_redo(self) -> str | None:
        """Return the title of the action that `redo` would do again."""
        with self.reading():
            return next((self.history.actions[number].title for number in self.history.own(State.UNDONE)[:1]), None)

    def undo(self) -> UndoStep | None:
        """Take back the last action, from before a restart too, but none that another window made since opening.

        Returns None if there is nothing to undo.
        """
        return self._turn(State.DONE, State.UNDONE, -1)

    def redo(self) -> UndoStep | None:
        """Do the last undone action again. Returns None if there is none."""
        return self._turn(State.UNDONE, State.DONE, 0)

    @contextmanager
    def reading(self) -> Iterator[CurrentAnswers]:
        """Yield how things stand, other windows' work included, and keep other threads from changing it."""
        self.catalogue  # noqa: B018 - Scanning must not start under the lock.
        with self._lock:
            with self._store.transaction(write=False):
                current = self._catch_up()
            yield current

    @contextmanager
    def acting(self, title: str) -> Iterator[tuple[Action, CurrentAnswers]]:
        """Yield an action to fill in from how things stand, while no other window can write; then save it."""
        action = Action(title, window=self.history.window)
        with self._writing() as current:
            yield action, current
            if action.marks or action.predictions or action.edits:
                self._store.set_state(self.history.own(State.UNDONE), State.ABANDONED)
                self._store.append(action)

    def entries(self, files: np.ndarray, answers: Any, scores: Any = np.nan, times: Any = None) -> np.ndarray:
        """Return entries about files for the action under way, making the files known to the project."""
        self.catalogue.read_digests(files, Job())
        entries = np.empty(len(files), ENTRY)
        entries["image"], entries["digest"] = self._register(files), self.catalogue.digests[files]
        entries["answer"], entries["score"] = answers, scores
        entries["time"] = int(time.time()) if times is None else times
        return entries

    def _register(self, files: np.ndarray) -> np.ndarray:
        assert self._tied is not None
        identities = self._tied[0]
        new = files[identities.image_of[files] < 0]
        if len(new):
            new = np.flatnonzero(np.bincount(np.append(new, identities.twins(identities.catalogue.digests[new]))))
            identities.extend_with_files(new)
            self._store.put_images(identities.rows(identities.image_of[new], new))
        return identities.image_of[files]

    def register_twins(self) -> None:
        """Store the copies of known images, among the files that have been read."""
        assert self._tied is not None
        if len(twins := self._tied[0].twins(self._tied[0].digests)):
            with suppress(StorageError), self._writing():
                self._register(twins)

    @contextmanager
    def _writing(self) -> Iterator[CurrentAnswers]:
        self.catalogue  # noqa: B018 - Scanning must not start under the lock.
        with self._lock:
            assert self._tied is not None
            identities, n_stored = self._tied[0], None
            try:
                with self._store.transaction(write=True):
                    current = self._catch_up()
                    n_stored = len(identities.paths)
                    yield current
            except BaseException:
                if n_stored is not None:
                    identities.truncate(n_stored)
                raise

    def _catch_up(self) -> CurrentAnswers:
        assert self._tied is not None
        (identities, current), history, store = self._tied, self.history, self._store
        identities.extend(*store.images(len(identities.paths)))
        revision, states = store.states(history.revision)
        new = {
            number: store.action(number, len(identities.paths)) for number in states if number not in history.actions
        }
        history.update(revision, states, new)
        return current

    def _turn(self, before: State, after: State, position: int) -> UndoStep | None:
        with self._writing():
            if not (numbers := self.history.own(before)):
                return None
            action = self.history.actions[numbers[position]]
            if label := self.history.built_upon(numbers[position]):
                raise InputError(
                    f"Another window has since worked on “{label}”, so “{action.title}” has to stay as is."
                )
            self._store.set_state([numbers[position]], after)
            pages = [str(edit[1]) for edit in action.edits if edit[0] == "page" and edit[1] in action.marks]
            if not pages or self._tied is None:
                return UndoStep(action.title, None, {})
            entries, paths = action.marks[pages[0]], self.catalogue.paths
            answered = zip(self._tied[0].file_of[entries["image"]].tolist(), entries["answer"].tolist(), strict=True)
            return UndoStep(action.title, pages[0], {paths[f]: bool(a) for f, a in answered if f >= 0 and a >= 0})
