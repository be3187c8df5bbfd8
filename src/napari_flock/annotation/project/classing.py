"""Classes: labels that exclude each other, answered and predicted together."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from napari_flock.annotation.project.actions import CLEARED, Action, State
from napari_flock.annotation.project.label_editing import LabelEditor
from napari_flock.annotation.project.labelling import label_name
from napari_flock.annotation.project.statuses import CurrentAnswers, Status
from napari_flock.errors import InputError
from napari_flock.execution import Job

NO_CLASS = -1
# Above the largest sets that people sort by hand, such as plankton's. Time and memory grow with classes times images.
MAX_CLASSES = 250


class ClassOfEach(NamedTuple):
    """For each of a folder's files, its place in ``classes`` or `NO_CLASS`, and its score if that is a prediction."""

    classes: list[str]
    places: np.ndarray
    is_marked: np.ndarray
    scores: np.ndarray
    n_classless: int
    """How many of the images that can be read have no class."""

    @property
    def note(self) -> str:
        """A sentence on the images that have no class, if there are any."""
        return f"Images with no class: {self.n_classless:,}." if self.n_classless else ""


class Classing:
    """A project's sets of classes. Each change is one action, on disk when it returns."""

    def __init__(self, editor: LabelEditor) -> None:
        self.project, self.labelling, self.editor = editor.project, editor.labelling, editor

    @property
    def classes(self) -> list[str]:
        """The set of exclusive labels that was worked on last, oldest first."""
        with self.project.reading():
            return self._latest()

    def classes_with(self, label: str) -> list[str]:
        """Return the set of classes that a label is one of, oldest first; none if it excludes no other."""
        with self.project.reading():
            return self._set_of(label)

    def add_classes(self, classes: Iterable[str]) -> list[str]:
        """Make the labels that are new, and make them all exclusive. Returns their names as they are stored.

        If some belong to a set of classes already, the others join it.
        """
        names = class_names(classes)
        with self.project.reading():
            if set(names) <= set(self._set_of(names[0])):
                return names
        with self.project.acting("Add classes") as (action, current):
            self._gather(action, current, names)
        return names

    def assign(self, answers: Mapping[str, str | None], *, overwrite: bool = True) -> list[str]:
        """Record the class that a person gives each image. None takes its class away, and a new name adds a class.

        Without ``overwrite``, images that are marked with another class are left alone, and returned.
        """
        files = self.project.numbers(answers)
        given = [None if name is None else label_name(name) for name in answers.values()]
        if len(set(zip(files.tolist(), given, strict=True))) > len(set(files.tolist())):
            raise InputError("One image is given two classes, under two spellings of its path.")
        names = [name for name in dict.fromkeys(given) if name is not None]
        with self.project.acting(f"Sort {len(files):,} into classes") as (action, current):
            if len(sets := {tuple(found) for name in names if (found := self._set_of(name))}) > 1:
                raise InputError(f"{', '.join(names)} belong to different sets of classes. Assign each set by itself.")
            classes = list(dict.fromkeys([*next(iter(sets), self._latest()), *names]))
            self._gather(action, current, classes)
            numbers = {name: place for place, name in enumerate(classes)}
            wanted = np.array([NO_CLASS if name is None else numbers[name] for name in given], int)
            had = [np.isin(files, (own := current.own(name)).slots[own.entries["answer"] == 1]) for name in classes]
            kept = np.zeros(len(files), bool)
            for place, name in enumerate(() if overwrite else classes):
                kept |= (current.statuses(name)[files] == Status.YES) & (wanted != place)
            for place, name in enumerate(classes):
                if (changed := ((wanted == place) | had[place]) & ~kept).any():
                    values = np.where(wanted[changed] == place, 1, CLEARED)
                    action.marks[name] = self.project.entries(files[changed], values)
        return [self.project.catalogue.paths[file] for file in files[kept]]

    def class_of_each(self, classes: Iterable[str] | None = None) -> ClassOfEach:
        """Return each image's class, marked or predicted, in the order of `paths`."""
        names = self.classes if classes is None else class_names(classes)
        with self.project.reading() as current:
            count = len(self.project.catalogue)
            found = ClassOfEach(names, np.full(count, NO_CLASS), np.zeros(count, bool), np.full(count, np.nan), 0)
            for place, name in enumerate(names):
                yeses = current.yeses(name)
                slots, statuses, entries = yeses.where((yeses.slots < count) & (yeses.statuses != Status.CHANGED))
                found.places[slots], found.scores[slots] = place, entries["score"]
                found.is_marked[slots] = statuses == Status.YES
        return found._replace(n_classless=int(((found.places == NO_CLASS) & self.project.catalogue.readable()).sum()))

    def store_classes(
        self,
        classes: list[str],
        files: np.ndarray,
        places: np.ndarray,
        scores: np.ndarray,
        title: str,
        *,
        model: bytes | None = None,
    ) -> dict[str, int]:
        """Predict a class for some files, in place of all earlier predictions, and count each class.

        A predicted yes is a no for the other classes, so those are not stored. The classes go on from ``model``.
        """
        self.project.catalogue.read_digests(files, Job())
        counts = {}
        with self.project.acting(title) as (action, current):
            is_free = np.ones(len(files), bool)
            for name in self._gather(action, current, classes):  # The set may have more classes than the model.
                self.labelling.drop_predictions(action, current, name)
                is_free &= current.statuses(name)[files] < Status.YES
            for place, name in enumerate(classes):
                chosen = is_free & (places == place) & (current.statuses(name)[files] < Status.NO)
                counts[name] = int(chosen.sum())
                if chosen.any():
                    entries = self.project.entries(files[chosen], 1, scores[chosen])
                    self.labelling.drop_predictions(action, current, name, entries)
            if model is not None:
                action.start_from(model, {name: [place] for place, name in enumerate(classes)})
        return counts

    def _gather(self, action: Action, current: CurrentAnswers, names: list[str]) -> list[str]:
        """Have the action under way make labels one set of classes, and return all of its members."""
        sets = {tuple(found) for name in names if (found := self._set_of(name))}
        members = check_count(list(dict.fromkeys([*(next(iter(sets)) if len(sets) == 1 else ()), *names])))
        if members and sets != {tuple(members)}:
            for name in names:
                self.labelling.ensure_label(action, name)
            self.editor.make_exclusive(action, current, members)
        return members

    def _set_of(self, label: str) -> list[str]:
        labels = self.project.history.labels
        key = labels[label].exclusive_set if label in labels else None
        return [name for name, log in labels.items() if key and log.exclusive_set is key]

    def _latest(self) -> list[str]:
        history = self.project.history
        done = (action for action in reversed(history.actions.values()) if action.state == State.DONE)
        for action in done:
            gathered = [name for edit in action.edits if edit[0] == "exclusive" for name in edit[1]]
            for name in (*gathered, *action.marks):
                if found := self._set_of(name):
                    return found
        return next(filter(None, map(self._set_of, reversed(history.labels))), [])


def class_names(classes: Iterable[str]) -> list[str]:
    """Return some classes' names as they are stored, each once."""
    if isinstance(classes, str) or not (names := list(dict.fromkeys(map(label_name, classes)))):
        raise InputError(f"The classes are a list of names, such as ['a', 'b'], not {classes!r}.")
    return names


def check_count(classes: list[str]) -> list[str]:
    """Return the classes, unless they are too many to sort into."""
    if len(classes) > MAX_CLASSES:
        raise InputError(f"A folder is sorted into at most {MAX_CLASSES} classes, and these are {len(classes):,}.")
    return classes
