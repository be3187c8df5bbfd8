"""How the project stands, as the panel shows it."""

from typing import TYPE_CHECKING, NamedTuple

from napari_flock.annotation.project.history import PageHits
from napari_flock.annotation.project.labelling import Tally
from napari_flock.plugin.annotate.state.session import UNNAMED

if TYPE_CHECKING:
    from napari_flock.annotation.annotator import Annotator


class LabelSummary(NamedTuple):
    """The labels, the current one's counts and pages, and the titles of what Undo and Redo would turn."""

    label: str = UNNAMED
    labels: tuple[str, ...] = ()
    rivals: tuple[str, ...] = ()
    tally: Tally | None = None
    pages: tuple[PageHits, ...] = ()
    undo: str | None = None
    redo: str | None = None

    @classmethod
    def of(cls, annotator: "Annotator", label: str) -> "LabelSummary":
        """Read it, for ``label`` or, if that has gone, for the newest label."""
        labels = annotator.labels
        label = label if label in labels else labels[-1] if labels else UNNAMED
        parts = (tuple(annotator.rivals(label)), annotator.tally(label), tuple(annotator.hits(label)))
        return cls(label, tuple(labels), *parts, annotator.next_undo(), annotator.next_redo())
