"""What a batch did, and the model, tables and sheets that sum it up."""

import itertools
import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd
from PIL import Image

from napari_flock.io.spreadsheet import write_csv
from napari_flock.pixels.model import PixelModel
from napari_flock.workflows import class_tables, overlays
from napari_flock.workflows.ledger import Ledger

MODEL = "model.json"


@dataclass
class BatchReport:
    """What a batch did.

    Attributes
    ----------
    folder : Path
        Where the outputs are.
    model : PixelModel or None
        The shared model; None if each image had its own, or if no image could be read.
    written, resumed : list of Path
        The label files written now, and those that an earlier run had finished.
    failures : dict
        The message for each input that has no labels, by its name.
    poor_fits : list of str
        The names of the inputs that the model fits poorly.
    table : pandas.DataFrame
        A row for each image and class, as in ``volumes.csv`` or ``areas.csv``.
    summaries : list of Path
        The tables and sheets written.
    """

    folder: Path
    model: PixelModel | None = None
    written: list[Path] = field(default_factory=list)
    resumed: list[Path] = field(default_factory=list)
    failures: dict[str, str] = field(default_factory=dict)
    poor_fits: list[str] = field(default_factory=list)
    table: pd.DataFrame = field(default_factory=pd.DataFrame)
    summaries: list[Path] = field(default_factory=list)

    def outcome(self) -> str:
        """Say what is in the folder now."""
        done = len(self.written) + len(self.resumed)
        earlier = f" ({len(self.resumed)} by an earlier run)" if self.resumed else ""
        lines = [f"Labelled {done} of {done + len(self.failures)} images in {self.folder}{earlier}."]
        if self.summaries:
            lines.append(f"Also there: {', '.join(path.name for path in self.summaries)}.")
        if self.poor_fits:
            lines.append(f"The model fits these poorly; check their overlays: {', '.join(self.poor_fits)}.")
        return "\n".join(lines)

    def failure_lines(self) -> list[str]:
        """Say why each failed input has no labels."""
        return [f"Failed: {name}: {message}" for name, message in self.failures.items()]

    def summary(self) -> str:
        """Return the outcome and the failures as plain text."""
        return "\n".join([self.outcome(), *self.failure_lines()])


def summarise(report: BatchReport, ledger: Ledger, key: str) -> None:
    """Write the tables and sheets, for every image that this model has labelled in the folder."""
    earlier = ledger.every()
    done = {
        facts["image"]: (output, facts)
        for output, facts in earlier.items()
        if facts.get("rule") == key and "rows" in facts and facts["image"] not in report.failures
    }
    if not done:
        return
    report.poor_fits = [name for name, (_, facts) in done.items() if facts["poor_fit"]]
    report.table = _sizes([facts for _, facts in done.values()])
    tables = {
        name: _sizes([facts for _, facts in done.values() if facts["table"] == name])
        for name in sorted({facts["table"] for _, facts in done.values()})
    }
    legend = []
    if report.model is not None:
        if earlier.get(MODEL, {}).get("rule") != key:
            with ledger.writing(MODEL, {"rule": key}) as path:
                report.model.save(path)
        report.summaries.append(report.folder / MODEL)
        legend = list(zip(report.model.names, report.model.colors, strict=True))
        tables[class_tables.LOOKUP] = class_tables.lookup_table(report.model.names, report.model.colors)
    for name, table in tables.items():
        with ledger.writing(name, {"rule": key}) as path:
            write_csv(table, path)
        report.summaries.append(report.folder / name)

    worst_first = iter(sorted(done.values(), key=lambda pair: not pair[1]["poor_fit"]))
    for number in range(1, math.ceil(len(done) / overlays.TILES_ON_A_SHEET) + 1):
        tiles = [
            overlays.Tile(facts["image"], _thumbnail(ledger.note(output, ".png")), facts["poor_fit"])
            for output, facts in itertools.islice(worst_first, overlays.TILES_ON_A_SHEET)
        ]
        name = "overlays.png" if number == 1 else f"overlays-{number}.png"
        with ledger.writing(name, {"rule": key}) as path:
            overlays.sheet(tiles, legend).save(path, compress_level=3)
        report.summaries.append(report.folder / name)

    # An untouched summary of other classes would be taken for this run's.
    for name, facts in earlier.items():
        if "rows" not in facts and report.folder / name not in report.summaries:
            (ledger.folder / name).unlink()


def _sizes(images: list[dict[str, Any]]) -> pd.DataFrame:
    sizes = pd.DataFrame({"image": facts["image"], **row} for facts in images for row in facts["rows"])
    return sizes.assign(
        **{name: [facts[name] for facts in images for _ in facts["rows"]] for name in ("misfit", "poor_fit")}
    )


def _thumbnail(path: Path) -> Image.Image:
    try:
        with Image.open(path) as picture:
            return picture.convert("RGB")
    except OSError:
        return Image.new("RGB", (overlays.TILE_SIZE,) * 2)
