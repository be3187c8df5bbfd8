"""The commands that work on a folder of images."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from napari_flock.cli.options import Overwrite
from napari_flock.cli.reporting import progress_bar, refuse_existing, say, warn
from napari_flock.errors import InputError
from napari_flock.execution import Progress

if TYPE_CHECKING:
    from napari_flock.annotation.annotator import Annotator
    from napari_flock.annotation.project.other_projects import OtherProject

# Lines of a list: enough to show what is wrong, within one screen.
_LISTED = 20

Folder = Annotated[Path, typer.Argument(help="The folder of images.", metavar="FOLDER")]
Project = Annotated[Path | None, typer.Option(help="Where marks and caches are kept, if not in FOLDER/.napari-flock.")]
Features = Annotated[
    str | None,
    typer.Option(
        help="deep, classic, words, or a CSV, Parquet or NPZ table of features. By default as before, or else deep."
    ),
]
Weights = Annotated[Path | None, typer.Option(help="A folder with DINOv2's model.safetensors, to download nothing.")]
JoinChannels = Annotated[
    bool | None,
    typer.Option("--join-channels/--no-join-channels", help="Count files named _ch1, _ch2, ... as one image."),
]
ChannelPattern = Annotated[
    str | None, typer.Option(help="Join channel files by where their names have the channel: '*_{channel}.tif'.")
]
Scheduler = Annotated[str | None, typer.Option(help="The address of a dask scheduler that shares the work.")]
Threshold = Annotated[float, typer.Option(help="Images that score above this, from 0 to 1, are predicted yes.")]
Classes = Annotated[
    list[str] | None, typer.Argument(help="The classes. By default those sorted last, or else all labels.")
]
FolderTable = Annotated[
    str | None, typer.Option(help="This folder's table of features, if the model learned from one.")
]


def register(app: typer.Typer) -> None:
    """Add the commands."""
    app.command("index")(index)
    app.command("export")(export)
    app.command("import")(import_labels)
    app.command("predict")(predict)
    app.command("save-label")(save_label)
    app.command("apply-label")(apply_label)
    app.command("sort")(sort)
    app.command("save-classes")(save_classes)
    app.command("apply-classes")(apply_classes)


def index(
    folder: Folder,
    features: Features = None,
    join_channels: JoinChannels = None,
    channel_pattern: ChannelPattern = None,
    rebuild: Annotated[bool, typer.Option("--rebuild", help="Fit the folder's intensity scale anew.")] = False,
    weights: Weights = None,
    scheduler: Scheduler = None,
    project: Project = None,
) -> None:
    """Compute a folder's features ahead of labelling. Only new and changed files are read."""
    with _describing(folder, project, features, weights, join_channels, channel_pattern) as (annotator, progress):
        annotator.index(rebuild=rebuild, progress=progress, scheduler=scheduler)
        flagged = annotator.flagged()
    _list("Marked, but flagged", flagged)
    _list("Columns not used", annotator.unused_columns, most=None)
    say(f"{annotator.n_indexed:,} images have {annotator.features} features. Project: {annotator.project}")


def export(
    folder: Folder,
    output: Annotated[Path, typer.Option("--output", "-o", help="The CSV file, or for copies a new folder.")],
    full: Annotated[bool, typer.Option("--full", help="List the noes too, with a yes/no column.")] = False,
    wide: Annotated[bool, typer.Option("--wide", help="A row for each image and a column for each label.")] = False,
    counts: Annotated[
        str | None, typer.Option(help="Counts and rates by 'subfolder', or by a pattern like '{plate}/{well}_*'.")
    ] = None,
    copies: Annotated[bool, typer.Option("--copies", help="Copy the originals into class folders.")] = False,
    training_set: Annotated[
        bool, typer.Option("--training-set", help="Copy them into one folder for each class, predictions included.")
    ] = False,
    label: Annotated[list[str] | None, typer.Option(help="Only this label. May be repeated.")] = None,
    project: Project = None,
    overwrite: Overwrite = False,
) -> None:
    """Write a folder's labels. By default: a row for each image that has a label."""
    if full + wide + copies + training_set + (counts is not None) > 1:
        raise InputError("Choose one of --full, --wide, --counts, --copies and --training-set.")
    if not (copies or training_set):
        refuse_existing(output, overwrite)
    with _open(folder, project, must_exist=True) as annotator, progress_bar() as progress:
        annotator.scan(progress=progress)
        note = ""
        if copies:
            written = f"{annotator.export_folders(output, labels=label, progress=progress):,} files"
        elif training_set:
            written = f"{annotator.export_training_set(output, classes=label, progress=progress):,} files"
            note = annotator.class_of_each(label or annotator.classes or annotator.labels).note
        elif counts is not None:
            written = f"{annotator.export_counts(output, by=counts, labels=label):,} rows"
        else:
            written = f"{annotator.export_csv(output, labels=label, full=full, wide=wide):,} rows"
        flagged = annotator.flagged()
    _list("Marked, but flagged", flagged)
    say(f"Wrote {written} to {output}\n{note}".strip())


def import_labels(
    folder: Folder,
    source: Annotated[
        Path,
        typer.Argument(help="A CSV file, a folder of class subfolders (FOLDER or another), or a .napari-flock."),
    ],
    pattern: Annotated[
        str | None, typer.Option(help="Where a path has its class, if not in the top subfolder: '*/{label}/*'.")
    ] = None,
    report: Annotated[Path | None, typer.Option(help="Write the rows that were left out to this CSV file.")] = None,
    path_column: Annotated[str | None, typer.Option(help="The table's column that names each image.")] = None,
    label_column: Annotated[
        list[str] | None, typer.Option(help="A column of labels, or of yes and no for one label. May be repeated.")
    ] = None,
    separator: Annotated[
        str | None, typer.Option(help="What stands between several labels in a cell; '' keeps each cell whole.")
    ] = None,
    given_by: Annotated[
        str | None, typer.Option(help="person or model: whether rows become marks or predictions.")
    ] = None,
    root: Annotated[
        str | None, typer.Option(help="What the table's paths call FOLDER, if it has another name.")
    ] = None,
    join_channels: JoinChannels = None,
    channel_pattern: ChannelPattern = None,
    project: Project = None,
    overwrite: Overwrite = False,
) -> None:
    """Add labels from a table, class subfolders or another project. No mark is ever overwritten."""
    from napari_flock.annotation.exchange.label_cells import UnclearTable
    from napari_flock.annotation.project.location import MARKS_NAME
    from napari_flock.io.tables.spreadsheet import write_csv

    if report is not None:
        refuse_existing(report, overwrite)
        if report.resolve() == source.resolve():
            raise InputError("The report would replace the table that is being imported. Give it another name.")
    reading: dict[str, Any] = {"path_column": path_column, "label_columns": label_column, "separator": separator}
    reading |= {"given_by": given_by, "root": root}
    is_project = source.name == MARKS_NAME or (source / MARKS_NAME).exists()
    if (is_project or source.is_dir()) and any(value is not None for value in reading.values()):
        raise InputError(f"{source} is no table, so it has no columns, separator or root to choose.")
    joining = _joining(join_channels, channel_pattern)
    with _open(folder, project, join_channels=joining) as annotator, progress_bar() as progress:
        annotator.scan(progress=progress)
        if is_project:
            outcome = annotator.import_project(source, progress=progress)
        elif source.is_dir():
            outcome = annotator.import_subfolders(source, pattern=pattern, progress=progress)
        else:
            try:
                outcome = annotator.import_csv(source, progress=progress, **reading)
            except UnclearTable as error:
                raise InputError(f"{error} See --path-column, --label-column, --separator and --given-by.") from error
    skipped = outcome.skipped
    _list("Left out", {f"row {row.row}, {row.path}, {row.label}": row.reason for row in skipped.itertuples()})
    if report is not None:
        write_csv(skipped, report)
    if len(skipped) and not outcome.marks + outcome.predictions + outcome.unchanged:
        raise InputError(f"Nothing in {source} could be imported.")
    say(str(outcome))


def predict(
    folder: Folder,
    label: Annotated[str, typer.Argument(help="The label.")],
    threshold: Threshold = 0.5,
    features: Features = None,
    weights: Weights = None,
    project: Project = None,
) -> None:
    """Label a folder's unmarked images from its marks."""
    with _open(folder, project, must_exist=True, features=features, weights=weights) as annotator:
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
    with _open(folder, project, must_exist=True, weights=weights) as annotator, progress_bar() as progress:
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
    with _describing(folder, project, features, weights, join_channels, channel_pattern) as (annotator, progress):
        options: dict[str, Any] = {"label": label, "threshold": threshold, "scheduler": scheduler}
        name, count = annotator.apply_label(saved, progress=progress, **options)
    say(f"{count:,} images are predicted to be “{name}”.")


def sort(
    folder: Folder, classes: Classes = None, features: Features = None, weights: Weights = None, project: Project = None
) -> None:
    """Give each of a folder's unsorted images its likeliest class, learned from its marks."""
    with _open(folder, project, must_exist=True, features=features, weights=weights) as annotator:
        with progress_bar() as progress:
            counts = annotator.predict_classes(classes := _classes(annotator, classes), progress=progress)
            estimate = annotator.estimate_mistakes(classes, progress=progress)
        _list("Left out", annotator.problems)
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
    with _open(folder, project, must_exist=True, weights=weights) as annotator, progress_bar() as progress:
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
    with _describing(folder, project, features, weights, join_channels, channel_pattern) as (annotator, progress):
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


@contextmanager
def _describing(
    folder: Path,
    project: Path | None,
    features: str | None,
    weights: Path | None,
    joins: bool | None,
    pattern: str | None,
) -> Iterator[tuple["Annotator", Progress]]:
    """Yield the project and a progress bar for work that reads every image, and then list those that were left out."""
    joining = _joining(joins, pattern)
    with _open(folder, project, features=features, weights=weights, join_channels=joining) as annotator:
        with progress_bar() as progress:
            yield annotator, progress
        _list("Left out", annotator.problems)


@contextmanager
def _open(folder: Path, project: Path | None, *, must_exist: bool = False, **options: Any) -> Iterator["Annotator"]:
    """Yield the folder's project, and at the end print what a person should know about it."""
    from napari_flock.annotation.annotator import Annotator
    from napari_flock.annotation.project.location import has_project
    from napari_flock.annotation.project.other_projects import projects_with_marks

    if must_exist and folder.is_dir() and not has_project(folder.resolve(), project):
        elsewhere = [f"{other} {_how_to_import(folder, other)}" for other in projects_with_marks(folder.resolve())]
        advice = " ".join(elsewhere) or "Label it in napari, or name its project with --project."
        raise InputError(f"{project or folder} has no labels yet. {advice}")
    with Annotator(folder, project, **options) as annotator:
        yield annotator
        hints = {str(other): f" {_how_to_import(folder, other)}" for other in annotator.other_projects()}
        for note in annotator.notes():
            warn(note + hints.get(note, ""))


def _how_to_import(folder: Path, other: "OtherProject") -> str:
    return f'To bring them here: napari-flock import "{folder}" "{other.project}"'


def _joining(join_channels: bool | None, pattern: str | None) -> bool | str | None:
    if pattern is not None and join_channels is False:
        raise InputError("Choose either --channel-pattern or --no-join-channels.")
    return join_channels if pattern is None else pattern


def _list(title: str, reasons: dict[str, str], most: int | None = _LISTED) -> None:
    if reasons:
        lines = [f"  {name}: {reason}" for name, reason in list(reasons.items())[:most]]
        more = [f"  and {len(reasons) - len(lines):,} more"] * (len(reasons) > len(lines))
        warn("\n".join([f"{title}:", *lines, *more]))
