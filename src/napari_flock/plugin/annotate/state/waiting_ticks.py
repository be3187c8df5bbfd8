"""Ticks that have not been submitted, kept on disk so that they outlive the panel.

napari gives a panel no chance to ask before it is closed. The ticks are one person's unfinished thought, so they lie
among the user's own data and not in the project.
"""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import TypeAdapter

from napari_flock.annotation.folder.safe_writing import make_folder
from napari_flock.annotation.project.location import ticks_file
from napari_flock.annotation.project.statuses import Status
from napari_flock.io.atomic import replacing
from napari_flock.plugin.annotate.state.page import Tick, TileChoice

if TYPE_CHECKING:
    from napari_flock.annotation.annotator import Annotator

Ticks = dict[str, dict[str, Tick]]
"""By label and path."""

_FORMAT = TypeAdapter(dict[int, list[tuple[str, str, bool | None, Status]]])
_VERSION = 1


class WaitingTicks:
    """One panel's part of a folder's file. Ticks that another panel has put there are left alone."""

    def __init__(self, folder: Path) -> None:
        self._path = ticks_file(folder)
        self._ours: dict[tuple[str, str], Tick] = {}

    def take(self, annotator: "Annotator", labels: list[str]) -> Ticks:
        """Return the ticks for ``labels``, but for those on images that have been marked since."""
        ticks: Ticks = {}
        stored = self._read()
        statuses = {label: annotator.statuses(label) for label in {label for label, _ in stored} & set(labels)}
        for (label, path), tick in stored.items():
            if label in statuses and (file := annotator.catalogue.listing.find(path)) >= 0:
                self._ours[label, path] = tick
                if (now := statuses[label][file]) == tick.status or max(now, tick.status) < Status.NO:
                    ticks.setdefault(label, {})[path] = tick
        return ticks

    def keep(self, ticks: Ticks, *, even_if_unchanged: bool = False) -> None:
        """Store the panel's ticks in place of those that it stored or took before."""
        ours = {(label, path): tick for label, paths in ticks.items() for path, tick in paths.items()}
        if ours == self._ours and not (even_if_unchanged and ours):
            return
        former, self._ours = self._ours, ours
        if kept := {key: tick for key, tick in self._read().items() if key not in former} | ours:
            make_folder(self._path.parent)
            rows = [(*key, tick.choice.value, Status(tick.status)) for key, tick in kept.items()]
            with replacing(self._path) as temporary:
                temporary.write_bytes(_FORMAT.dump_json({_VERSION: rows}))
        else:
            with suppress(OSError):
                self._path.unlink()

    def _read(self) -> dict[tuple[str, str], Tick]:
        with suppress(OSError, ValueError, KeyError):
            rows = _FORMAT.validate_json(self._path.read_bytes())[_VERSION]
            return {(label, path): Tick(TileChoice(answer), status) for label, path, answer, status in rows}
        return {}
