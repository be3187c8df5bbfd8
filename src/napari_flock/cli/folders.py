"""The commands that index a folder of images, and take its labels out and in."""

from pathlib import Path
from typing import Annotated, Any

import typer

from napari_flock.cli import predicting
from napari_flock.cli.options import Overwrite
from napari_flock.cli.projects import (
    ChannelPattern,
    Features,
    Folder,
    JoinChannels,
    Project,
    Scheduler,
    Weights,
    channel_joining,
    describing,
    opened,
    warn_of,
)
from napari_flock.cli.reporting import progress_bar, refuse_existing, say
from napari_flock.errors import InputError


def register(app: typer.Typer) -> None:
    """Add the commands."""
    app.command("index")(index)
    app.command("export")(export)
    app.command("import")(import_labels)
    predicting.register(app)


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
    with describing(folder, project, features, weights, join_channels, channel_pattern) as (annotator, progress):
        annotator.index(rebuild=rebuild, progress=progress, scheduler=scheduler)
        flagged = annotator.flagged()
    warn_of("Marked, but flagged", flagged)
    warn_of("Columns not used", annotator.unused_columns, most=None)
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
    with opened(folder, project, must_exist=True) as annotator, progress_bar() as progress:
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
    warn_of("Marked, but flagged", flagged)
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
    joining = channel_joining(join_channels, channel_pattern)
    with opened(folder, project, join_channels=joining) as annotator, progress_bar() as progress:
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
    warn_of("Left out", {f"row {row.row}, {row.path}, {row.label}": row.reason for row in skipped.itertuples()})
    if report is not None:
        write_csv(skipped, report)
    if len(skipped) and not outcome.marks + outcome.predictions + outcome.unchanged:
        raise InputError(f"Nothing in {source} could be imported.")
    say(str(outcome))
