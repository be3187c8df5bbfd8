"""``napari-flock assess`` and ``change``."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from napari_flock.cli.options import Overwrite
from napari_flock.cli.reporting import print_table, progress_bar, say, warn
from napari_flock.execution import Job

if TYPE_CHECKING:
    from napari_flock.workflows.comparing import Comparisons

_SEVERAL = "or for several a folder or a quoted pattern with *"

MatchBy = Annotated[
    Literal["auto", "name", "code", "overlap"],
    typer.Option(help="Which class is which. Auto goes by name, then by code; classes found apart go by overlap."),
]


def register(app: typer.Typer) -> None:
    """Add the commands."""
    app.command()(assess)
    app.command()(change)


def assess(
    labels: Annotated[str, typer.Argument(metavar="LABELS", help=f"A label file, {_SEVERAL}.")],
    reference: Annotated[
        str, typer.Argument(metavar="REFERENCE", help=f"A label file, polygons or points, {_SEVERAL}. 0 is unknown.")
    ],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="CSV", help="The figures and the confusion matrix.")
    ] = None,
    disagreement: Annotated[
        Path | None, typer.Option(metavar="OUT", help="A label file of the wrong pixels; for several, a folder.")
    ] = None,
    match: MatchBy = "auto",
    field: Annotated[str | None, typer.Option(metavar="NAME", help="The field that has the shapes' class.")] = None,
    examples: Annotated[
        str | None, typer.Option(metavar="FILE", help="The examples that taught the model, which are not scored.")
    ] = None,
    background: Annotated[
        bool | None,
        typer.Option(help="Score 0 as a class. By default it is where the reference is a raster of one class."),
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Score labels against a reference: overall accuracy, and each class's precision, recall and Dice."""
    from napari_flock.workflows.comparing import assess_files

    options = {"match": match, "field": field, "examples": examples, "background": background}
    with progress_bar() as progress:
        report = assess_files(labels, reference, output, disagreement, Job(progress), overwrite=overwrite, **options)
    if len(report.summaries) == 1:
        shown = report.table[["class", "name", "reference_pixels", "precision", "recall", "dice"]]
        print_table(shown.rename(columns={"precision": "precision (user's)", "recall": "recall (producer's)"}))
    _conclude(report)


def change(
    before: Annotated[str, typer.Argument(metavar="BEFORE", help=f"The earlier label file, {_SEVERAL}.")],
    after: Annotated[str, typer.Argument(metavar="AFTER", help="The later one, best labelled by the same model.")],
    output: Annotated[
        Path,
        typer.Option(
            "--output", "-o", metavar="OUT", help="A folder for the table and the map, or the name of either."
        ),
    ],
    match: MatchBy = "auto",
    overwrite: Overwrite = False,
) -> None:
    """Tabulate and map what each class became, over the pixels that are clear on both dates."""
    from napari_flock.workflows.comparing import change_files

    with progress_bar() as progress:
        report = change_files(before, after, output, Job(progress), overwrite=overwrite, match=match)
    if len(report.summaries) == 1:
        print_table(report.table[report.table["pixels"] > 0].drop(columns=["from_class", "to_class", "changed"]))
    _conclude(report)


def _conclude(report: "Comparisons") -> None:
    for name, summary in report.summaries.items():
        say(f"{name}: {summary}")
    if report.written:
        say(f"Wrote {', '.join(map(str, report.written[-2:]))}{' and more' * (len(report.written) > 2)}.")
    for name, message in report.failures.items():
        warn(f"Failed: {name}: {message}")
    if report.failures:
        raise typer.Exit(1)
