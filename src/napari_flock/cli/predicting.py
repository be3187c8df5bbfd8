"""The commands that label a folder by a model: its own, or one that was saved from another."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from napari_flock.cli.options import Overwrite
from napari_flock.cli.projects import (
    ChannelPattern,
    Features,
    Folder,
    JoinChannels,
    Project,
    Scheduler,
    Weights,
    describing,
    opened,
    warn_of,
)
from napari_flock.cli.reporting import progress_bar, refuse_existing, say
from napari_flock.errors import InputError

if TYPE_CHECKING:
    from napari_flock.annotation.annotator import Annotator

Threshold = Annotated[float, typer.Option(help="Images that score above this, from 0 to 1, are predicted yes.")]
Classes = Annotated[
    list[str] | None, typer.Argument(help="The classes. By default those sorted last, or else all labels.")
]
FolderTable = Annotated[
    str | None, typer.Option(help="This folder's table of features, if the model learned from one.")
]


def register(app: typer.Typer) -> None:
    """Add the commands."""
    app.command("predict")(predict)
    app.command("save-label")(save_label)
    app.command("apply-label")(apply_label)
    app.command("sort")(sort)
    app.command("save-classes")(save_classes)
    app.command("apply-classes")(apply_classes)


def predict(
    folder: Folder,
    label: Annotated[str, typer.Argument(help="The label.")],
    threshold: Threshold = 0.5,
    features: Features = None,
    weights: Weights = None,
    project: Project = None,
) -> None:
    """Label a folder's unmarked images from its marks."""
    with opened(folder, project, must_exist=True, features=features, weights=weights) as annotator:
        with progress_bar() as progress:
            count = annotator.predict(label, threshold=threshold, progress=progress)
        say(f"{count:,} images are predicted to be “{label}”.")


def save_label(
    folder: Folder,
    label: Annotated[str, typer.Argument(help="The label.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The file to write, such as mitotic.flocklabel.")],
    weights: Weights = None,
    project: Project = None,
    overwrite: Overwrite = False,
) -> None:
    """Save a trained label, to apply it to other folders."""
    refuse_existing(output, overwrite)
    with opened(folder, project, must_exist=True, weights=weights) as annotator, progress_bar() as progress:
        annotator.save_label(label, output, progress=progress)
    say(f"Wrote {output}")


def apply_label(
    saved: Annotated[Path, typer.Argument(help="A file from save-label.")],
    folder: Folder,
    threshold: Threshold = 0.5,
    label: Annotated[str | None, typer.Option(help="Another name for the label in this folder.")] = None,
    features: FolderTable = None,
    join_channels: JoinChannels = None,
    channel_pattern: ChannelPattern = None,
    weights: Weights = None,
    scheduler: Scheduler = None,
    project: Project = None,
) -> None:
    """Predict a saved label for a folder's unmarked images."""
    with describing(folder, project, features, weights, join_channels, channel_pattern) as (annotator, progress):
        options: dict[str, Any] = {"label": label, "threshold": threshold, "scheduler": scheduler}
        name, count = annotator.apply_label(saved, progress=progress, **options)
    say(f"{count:,} images are predicted to be “{name}”.")


def sort(
    folder: Folder, classes: Classes = None, features: Features = None, weights: Weights = None, project: Project = None
) -> None:
    """Give each of a folder's unsorted images its likeliest class, learned from its marks."""
    with opened(folder, project, must_exist=True, features=features, weights=weights) as annotator:
        with progress_bar() as progress:
            counts = annotator.predict_classes(classes := _classes(annotator, classes), progress=progress)
            estimate = annotator.estimate_mistakes(classes, progress=progress)
        warn_of("Left out", annotator.problems)
        say(_in_words(counts, annotator))
        say(str(estimate or "Sort a page or two in napari to learn how many of them are wrong."))


def save_classes(
    folder: Folder,
    output: Annotated[Path, typer.Option("--output", "-o", help="The file to write, such as cells.flockclasses.")],
    classes: Classes = None,
    weights: Weights = None,
    project: Project = None,
    overwrite: Overwrite = False,
) -> None:
    """Save the one model of a folder's classes, to apply it to other folders."""
    refuse_existing(output, overwrite)
    with opened(folder, project, must_exist=True, weights=weights) as annotator, progress_bar() as progress:
        annotator.save_classes(output, classes=_classes(annotator, classes), progress=progress)
    say(f"Wrote {output}")


def apply_classes(
    saved: Annotated[Path, typer.Argument(help="A file from save-classes.")],
    folder: Folder,
    features: FolderTable = None,
    join_channels: JoinChannels = None,
    channel_pattern: ChannelPattern = None,
    weights: Weights = None,
    scheduler: Scheduler = None,
    project: Project = None,
) -> None:
    """Give each of a folder's unsorted images one of some saved classes."""
    with describing(folder, project, features, weights, join_channels, channel_pattern) as (annotator, progress):
        counts = annotator.apply_classes(saved, progress=progress, scheduler=scheduler)
        outcome = _in_words(counts, annotator)
    say(outcome)


def _classes(annotator: "Annotator", named: list[str] | None) -> list[str]:
    if len(set(classes := named or annotator.classes or annotator.labels)) < 2:
        raise InputError("Sorting takes two classes or more. For one label, use predict or save-label.")
    return classes


def _in_words(counts: dict[str, int], annotator: "Annotator") -> str:
    lines = [f"  {name}: {count:,}" for name, count in counts.items()]
    note = annotator.class_of_each(list(counts)).note
    return "\n".join(filter(None, [f"{sum(counts.values()):,} images have a predicted class:", *lines, note]))
