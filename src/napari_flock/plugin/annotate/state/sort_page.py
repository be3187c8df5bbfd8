"""A page of images under their proposed classes, and the moves that a person has made, apart from how it is drawn."""

from collections.abc import Iterable
from dataclasses import dataclass, field

Moves = dict[str, str | None]
"""A class by path. None is for an image that is to get no class."""


@dataclass(eq=False)
class SortPage:
    """The images on show.

    Attributes
    ----------
    classes : list of str
    files : dict
        Each path's place in the folder's paths.
    proposed, moves : dict
        The model's classes, and those that a person has given instead. The moves are the session's, which keeps them
        if the panel is closed.
    seen : set of str
        The images that have been on screen with their picture, or cannot be shown.
    upcoming : list of int
        Files that are likely to be on the next page, whose thumbnails are loaded ahead.
    """

    classes: list[str] = field(default_factory=list)
    files: dict[str, int] = field(default_factory=dict)
    proposed: Moves = field(default_factory=dict)
    moves: Moves = field(default_factory=dict)
    seen: set[str] = field(default_factory=set)
    upcoming: list[int] = field(default_factory=list)
    earlier: list[Moves] = field(default_factory=list)
    later: list[Moves] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.files)

    def class_of(self, path: str) -> str | None:
        """Return the class under which an image stands."""
        name = self.moves.get(path, self.proposed[path])
        return name if name in self.classes else None

    def is_moved(self, path: str) -> bool:
        """Tell whether an image stands elsewhere than was proposed."""
        return self.class_of(path) != self.proposed[path]

    def sections(self) -> dict[str | None, list[str]]:
        """Return the images of each class that has any, after those with none. Moved images come last."""
        sections: dict[str | None, list[str]] = {name: [] for name in (None, *self.classes)}
        for path in [*(p for p in self.files if p not in self.moves), *(p for p in self.moves if p in self.files)]:
            sections[self.class_of(path)].append(path)
        return {name: paths for name, paths in sections.items() if paths}

    def move(self, paths: Iterable[str], name: str | None) -> None:
        """Put images under a class, as one step that `turn` takes back."""
        if paths := [path for path in paths if self.class_of(path) != name]:
            self.earlier.append(dict(self.moves))
            self.later.clear()
        for path in paths:
            self.moves.pop(path, None)
            self.moves[path] = name

    def turn(self, *, back: bool) -> bool:
        """Undo or redo a move. Returns False if there is none."""
        source, target = (self.earlier, self.later) if back else (self.later, self.earlier)
        if not source:
            return False
        target.append(dict(self.moves))
        self.moves.clear()
        self.moves.update(source.pop())
        return True

    def replace_class(self, old: str, new: str) -> None:
        """Follow a class that was renamed, or merged into another."""
        for names in (self.proposed, self.moves, *self.earlier, *self.later):
            names.update({path: new for path, name in names.items() if name == old})
        self.classes = list(dict.fromkeys(new if name == old else name for name in self.classes))

    def answers(self) -> dict[str, str]:
        """Return what accepting the page records: the images that stand under a class."""
        return {path: name for path in self.files if (name := self.class_of(path))}
