"""The model, tables and pages of overlays that sum up a batch's folder. They are made from the receipts alone."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import pandas as pd
from PIL import Image

from napari_flock.errors import InputError
from napari_flock.io.tables.spreadsheet import write_csv
from napari_flock.pixels.apply.table import FRAME, TIME
from napari_flock.pixels.classification import PixelModel
from napari_flock.workflows.batch import counting
from napari_flock.workflows.batch.checks import reasons_to_look
from napari_flock.workflows.batch.deriving import Wishes, derived_name
from napari_flock.workflows.batch.fingerprints import holds
from napari_flock.workflows.batch.report import BatchReport
from napari_flock.workflows.inputs.finding import Input
from napari_flock.workflows.outputs import overlays
from napari_flock.workflows.outputs.class_tables import AREAS, LOOKUP, MODEL, VOLUMES, lookup_table
from napari_flock.workflows.outputs.extras import OBJECTS
from napari_flock.workflows.outputs.receipts import Receipt, Receipts, checksum, digest

METHODS = "methods.txt"

_COLUMNS_OF_AN_IMAGE = ("misfit", "poor_fit", "edited", "what_to_check")
"""The facts of a receipt that follow the class sizes in each of an image's rows."""


def names(folder: Path, wishes: Wishes) -> list[str]:
    """Return the names that summaries may take in ``folder``."""
    pages = [path.name for path in folder.glob("overlays-*.png") if re.fullmatch(r"overlays-\d+\.png", path.name)]
    tables = counting.TABLES if wishes.objects else ()
    return [MODEL, LOOKUP, VOLUMES, AREAS, METHODS, *tables, _page_name(1), *sorted(pages)]


def check(wishes: Wishes, model: PixelModel | None, inputs: Sequence[Input]) -> None:
    """Refuse wishes that cannot be met, before work is spent on the images."""
    if wishes.by is not None:
        if wishes.objects is None:
            raise InputError("A pattern groups the counts of objects. Also say which class they are of (--objects).")
        if paths := [each.files[0] for each in inputs if each.files]:
            counting.groups_of(paths, wishes.by)
    if wishes.objects is not None and model is not None:
        wishes.objects.numbered(model.by_code()[0])


def write(report: BatchReport, receipts: Receipts, counted: Sequence[Receipt], key: str, wishes: Wishes) -> None:
    """Write the summaries of the ``counted`` label files, and fill in the report."""
    if not counted:
        return
    # Flags depend on the other images, so they are worked out on every run and never stored.
    reasons = reasons_to_look([receipt.facts for receipt in counted], shared=report.model is not None)
    counted = [
        replace(receipt, facts=receipt.facts | {"poor_fit": bool(reason), "what_to_check": reason})
        for receipt, reason in zip(counted, reasons, strict=True)
    ]
    earlier, images = receipts.read(), [receipt.facts for receipt in counted]
    report.reasons = {each["image"]: each["what_to_check"] for each in images if each["poor_fit"]}
    report.poor_fits, report.edited = list(report.reasons), [each["image"] for each in images if each["edited"]]
    report.notes = {each["image"]: each["notes"] for each in images if each.get("notes")}
    report.table = _sizes(images)
    tables = {
        name: _sizes([each for each in images if each["table"] == name])
        for name in sorted({each["table"] for each in images})
    }
    legend = []
    if (model := report.model) is not None:
        if not holds(receipts.folder / MODEL, model):
            with receipts.writing(MODEL, {"rule": key}) as path:
                model.save(path)
        else:  # It may be the very file that is being applied.
            facts = earlier[MODEL].facts if MODEL in earlier and earlier[MODEL].facts["rule"] == key else {"rule": key}
            receipts.save(replace(receipts.as_it_is(MODEL), facts=facts))
        report.summaries.append(report.folder / MODEL)
        tables[LOOKUP] = lookup_table(*model.by_code())
        legend = list(tables[LOOKUP].itertuples(index=False))
    tables |= counting.object_tables(receipts, counted, earlier, wishes.by)
    if counting.COUNTS in tables:
        report.objects, report.counts = tables[counting.EVERY_OBJECT], tables[counting.COUNTS]
        report.rates = tables.get(counting.RATES, report.rates)
    met = asdict(wishes.met_by(earlier.values()))
    for name, table in tables.items():
        with receipts.writing(name, {"rule": key, "wishes": met}) as path:
            write_csv(table, path)
        report.summaries.append(report.folder / name)
    with receipts.writing(METHODS, {"rule": key}) as path:
        path.write_text(_methods(counted, earlier), encoding="utf-8")
    report.summaries.append(report.folder / METHODS)
    report.summaries += [report.folder / name for name in _write_pages(receipts, counted, legend, key)]

    # An untouched summary of other classes would be taken for this run's.
    for name, receipt in earlier.items():
        is_summary = not receipt.is_labels and "made_from" not in receipt.facts
        if is_summary and report.folder / name not in report.summaries and receipts.describes(receipt):
            (receipts.folder / name).unlink()


def withdraw(receipts: Receipts, before: dict[str, Receipt]) -> None:
    """Remove the tables of a run that stops after it has changed label files, of which they are no longer true."""
    with suppress(OSError):
        now = receipts.read()
        labels = [{name: each.checksum for name, each in state.items() if each.is_labels} for state in (before, now)]
        for name in (VOLUMES, AREAS, *counting.TABLES) if labels[0] != labels[1] else ():
            if name in now and receipts.describes(now[name]):
                (receipts.folder / name).unlink()


def _methods(counted: Sequence[Receipt], earlier: dict[str, Receipt]) -> str:
    """Return the sentences that hold for all images, then those of each image, then the works to cite."""
    texts, works = {}, dict[str, None]()
    for receipt in counted:
        text, *cited = receipt.facts.get("methods", "An earlier version labelled it, and kept no record.").split("\n\n")
        objects = earlier.get(derived_name(receipt, OBJECTS))
        text += " The labels were then corrected by hand." * receipt.facts["edited"]
        text += f" {objects.facts['methods']}" if objects else ""
        texts[receipt.facts["image"]] = re.split(r"(?<=\.) (?=[A-Z]|\d+ [a-z])", text)
        works |= dict.fromkeys(cited)
    common = [each for each in next(iter(texts.values())) if all(each in text for text in texts.values())]
    own = {name: " ".join(each for each in text if each not in common) for name, text in texts.items()}
    paragraphs = [" ".join(common), "\n".join(f"{name}: {text}" for name, text in own.items() if text), *works]
    return "\n\n".join(filter(None, paragraphs)) + "\n"


def _sizes(images: Sequence[dict[str, Any]]) -> pd.DataFrame:
    sizes = pd.DataFrame({"image": facts["image"], **row} for facts in images for row in facts["rows"])
    if FRAME in sizes:  # An image without time, among series, is their frame 0.
        sizes[FRAME] = sizes[FRAME].fillna(0).astype(int)
        sizes = sizes[sorted(sizes.columns, key=lambda name: name not in ("image", FRAME, TIME))]
    return sizes.assign(
        **{name: [facts[name] for facts in images for _ in facts["rows"]] for name in _COLUMNS_OF_AN_IMAGE}
    )


def _write_pages(receipts: Receipts, counted: Sequence[Receipt], legend: list[Any], key: str) -> list[str]:
    worst_first, written = sorted(counted, key=lambda receipt: not receipt.facts["poor_fit"]), []
    for number, start in enumerate(range(0, len(counted), overlays.TILES_ON_A_PAGE), 1):
        name, shown = _page_name(number), worst_first[start : start + overlays.TILES_ON_A_PAGE]
        # A page takes longer to draw than the rest of a run that has nothing to label.
        captions = [(_caption(each), each.facts["what_to_check"]) for each in shown]
        pictures = checksum([receipts.thumbnail(each.name) for each in shown])
        facts, old = {"rule": key, "shows": digest([legend, captions, pictures])}, receipts.of(name)
        if not (pictures and old and old.facts == facts and receipts.describes(old)):
            page = overlays.overlay_page([_tile(receipts, receipt) for receipt in shown], legend)
            with receipts.writing(name, facts) as path:
                path.write_bytes(overlays.as_png(page))
        written.append(name)
    return written


def _page_name(number: int) -> str:
    return "overlays.png" if number == 1 else f"overlays-{number}.png"


def _tile(receipts: Receipts, receipt: Receipt) -> overlays.Tile:
    try:
        with Image.open(receipts.thumbnail(receipt.name)) as stored:
            picture = stored.convert("RGB")
    except OSError:
        picture = Image.new("RGB", (overlays.TILE_SIZE,) * 2)
    return overlays.Tile(_caption(receipt), picture, receipt.facts["what_to_check"])


def _caption(receipt: Receipt) -> str:
    return receipt.facts["image"] + " (edited)" * receipt.facts["edited"]
