"""Changes to the labels themselves: adding, renaming, merging, removing, and making them exclusive."""

from collections.abc import Sequence

import numpy as np

from napari_flock.annotation.project.actions import CLEARED, Action
from napari_flock.annotation.project.history import joined
from napari_flock.annotation.project.labelling import Labelling, label_name
from napari_flock.annotation.project.statuses import CurrentAnswers, Status
from napari_flock.errors import InputError


class LabelEditor:
    """Changes a project's labels. Each change is one action, on disk when it returns."""

    def __init__(self, labelling: Labelling) -> None:
        self.project, self.labelling = labelling.project, labelling

    def add_label(self, label: str) -> None:
        """Make a label with no marks."""
        label = label_name(label)
        with self.project.acting(f"Add the label “{label}”") as (action, _):
            self._check_free(label)
            self.labelling.ensure_label(action, label)

    def rename_label(self, label: str, new_name: str) -> None:
        """Give a label another name."""
        label, new_name = label_name(label), label_name(new_name)
        with self.project.acting(f"Rename “{label}” to “{new_name}”") as (action, _):
            self.labelling.check_known([label])
            if new_name != label:
                self._check_free(new_name)
                action.edits.append(("rename", label, new_name))

    def remove_label(self, label: str) -> None:
        """Remove a label with its marks and predictions."""
        label = label_name(label)
        with self.project.acting(f"Delete the label “{label}”") as (action, _):
            self.labelling.check_known([label])
            action.edits.append(("remove", label))

    def merge_labels(self, label: str, *, into: str) -> None:
        """Make ``into`` mean either of two labels, and remove the other.

        An image is yes if it was yes for either, and no if it was no for both. One that was no for just one of
        them may still be the other, so it becomes undecided. Predictions are dropped, but for the yeses of
        two classes.
        """
        label, into = label_name(label), label_name(into)
        with self.project.acting(f"Merge “{label}” into “{into}”") as (action, current):
            self.labelling.check_known([label, into])
            if label == into:
                raise InputError(f"Choose another label to merge “{label}” into.")
            used = [name for name in (label, into) if len(current.own(name).slots)] or [into]
            # A no that only follows from a yes for a third class must go on following from it.
            are_classes = label in self.project.history.rivals(into)
            read = current.own if are_classes else current.decisions
            both = [read(name) for name in used]
            both = [marks.where(marks.statuses >= Status.NO) for marks in both]
            entries = np.concatenate([marks.entries for marks in both])
            slots = np.concatenate([marks.slots for marks in both])
            refusals = np.bincount(slots, entries["answer"] == 0)[slots]
            entries["answer"][(entries["answer"] == 0) & (refusals < len(used))] = CLEARED
            action.marks[into] = entries[np.argsort(entries["answer"], kind="stable")]
            yeses = map(current.yeses, (label, into) if are_classes else ())
            kept = [each.entries[each.statuses == Status.PREDICTED_YES] for each in yeses]
            self.labelling.drop_predictions(action, current, into, joined(kept))
            action.edits.append(("remove", label))
            own, other = (self.project.history.labels[name].start for name in (into, label))
            starts = [start for start in (own, other) if start]
            if starts and all(start.places and start.key == starts[0].key for start in starts):
                action.edits.append(("start", into, starts[0].key, [at for start in starts for at in start.places]))
            elif own:  # What was a no for it may have been the other label.
                action.edits.append(("start", into, "", []))
            rivals = [name for name in self.project.history.rivals(into) if name != label]
            if self._shared_yes(current, [label, *rivals]):
                action.edits.append(("inclusive", [into]))

    def set_exclusive(self, labels: Sequence[str], *, exclusive: bool = True) -> None:
        """Let an image have at most one of ``labels``, so that a yes for one is a no for the others; or end that."""
        names = list(dict.fromkeys(map(label_name, labels)))
        with self.project.acting("Make labels exclusive" if exclusive else "Let labels overlap") as (action, current):
            self.labelling.check_known(names)
            if exclusive:
                self.make_exclusive(action, current, names)
            else:
                action.edits.append(("inclusive", names))

    def make_exclusive(self, action: Action, current: CurrentAnswers, names: list[str]) -> None:
        """Have the action under way make labels exclusive, unless their marks overlap."""
        if shared := self._shared_yes(current, names):
            raise InputError(
                f"{len(shared):,} images, such as {shared[0]}, are marked yes for more than one of these labels. "
                "Change those marks first."
            )
        action.edits.append(("exclusive", names))

    def _shared_yes(self, current: CurrentAnswers, labels: Sequence[str]) -> list[str]:
        slots = [marks.slots[marks.statuses == Status.YES] for marks in map(current.own, labels)]
        return current.paths(np.flatnonzero(np.bincount(np.concatenate(slots)) > 1)) if slots else []

    def _check_free(self, label: str) -> None:
        if label in self.project.history.labels:
            raise InputError(f"There is a label “{label}” already. Choose another name, or merge the two.")
