"""Ticks and moves that have not been submitted, kept on disk so that they outlive the panel.

napari gives a panel no chance to ask before it is closed. They are one person's unfinished thought, so they lie
among the user's own data and not in the project.
"""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import TypeAdapter

from napari_flock.annotation.folder.safe_writing import make_folder
from napari_flock.annotation.project.location import ticks_file
from napari_flock.annotation.project.statuses import Status
from napari_flock.io.atomic import replacing
from napari_flock.plugin.annotate.state.page import Tick, TileChoice
from napari_flock.plugin.annotate.state.sort_page import Moves

if TYPE_CHECKING:
    from napari_flock.annotation.annotator import Annotator

Ticks = dict[str, dict[str, Tick]]
"""By label and path."""

_VERSION = 1


class Waiting:
    """What one panel has waiting on a folder."""

    def __init__(self, folder: Path) -> None:
        path = ticks_file(folder)
        self._ticks = _SharedFile(path, tuple[str, str, bool | None, Status])
        self._moves = _SharedFile(path.with_suffix(".moves.json"), tuple[str, str | None], key_length=1)

    def take(self, annotator: "Annotator", labels: list[str]) -> tuple[Ticks, Moves]:
        """Return the ticks for ``labels`` and the moves, but for those on images that have been marked since."""
        ticks: Ticks = {}
        find = annotator.catalogue.listing.find
        rows = self._ticks.take(lambda label, path: label in labels and find(path) >= 0)
        statuses = {label: annotator.statuses(label) for label in {row[0] for row in rows}}
        for label, path, answer, status in rows:
            if (now := statuses[label][find(path)]) == status or max(now, status) < Status.NO:
                ticks.setdefault(label, {})[path] = Tick(TileChoice(answer), status)
        moves: Moves = dict(self._moves.take(lambda path: find(path) >= 0))
        if moves:
            is_sorted = annotator.class_of_each().is_marked
            moves = {path: name for path, name in moves.items() if not is_sorted[find(path)]}
        return ticks, moves

    def keep(self, ticks: Ticks, moves: Moves, *, even_if_unchanged: bool = False) -> None:
        """Store the panel's ticks and moves in place of those that it stored or took before."""
        rows = [
            (label, path, tick.choice.value, Status(tick.status))
            for label, paths in ticks.items()
            for path, tick in paths.items()
        ]
        self._ticks.keep(rows, even_if_unchanged)
        self._moves.keep(list(moves.items()), even_if_unchanged)


class _SharedFile:
    """One panel's part of a file of rows, each of which starts with its key. Other panels' rows are left alone."""

    def __init__(self, path: Path, row: Any, key_length: int = 2) -> None:
        self._path, self._format, self._key_length = path, TypeAdapter(dict[int, list[row]]), key_length
        self._ours: list[Any] = []

    def take(self, is_ours: Callable[..., bool]) -> list[Any]:
        self._ours = [row for row in self._read() if is_ours(*row[: self._key_length])]
        return self._ours

    def keep(self, rows: list[Any], even_if_unchanged: bool) -> None:
        if rows == self._ours and not (even_if_unchanged and rows):
            return
        replaced, self._ours = {row[: self._key_length] for row in (*self._ours, *rows)}, rows
        if kept := [row for row in self._read() if row[: self._key_length] not in replaced] + rows:
            make_folder(self._path.parent)
            with replacing(self._path) as temporary:
                temporary.write_bytes(self._format.dump_json({_VERSION: kept}))
        else:
            with suppress(OSError):
                self._path.unlink()

    def _read(self) -> list[Any]:
        with suppress(OSError, ValueError, KeyError):
            return self._format.validate_json(self._path.read_bytes())[_VERSION]
        return []
