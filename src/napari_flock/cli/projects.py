"""What the commands on a folder of images share: their options, and opening its project."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from napari_flock.cli.reporting import progress_bar, warn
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


@contextmanager
def describing(
    folder: Path,
    project: Path | None,
    features: str | None,
    weights: Path | None,
    joins: bool | None,
    pattern: str | None,
) -> Iterator[tuple["Annotator", Progress]]:
    """Yield the project and a progress bar for work that reads every image, and then list those that were left out."""
    joining = channel_joining(joins, pattern)
    with opened(folder, project, features=features, weights=weights, join_channels=joining) as annotator:
        with progress_bar() as progress:
            yield annotator, progress
        warn_of("Left out", annotator.problems)


@contextmanager
def opened(folder: Path, project: Path | None, *, must_exist: bool = False, **options: Any) -> Iterator["Annotator"]:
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


def channel_joining(join_channels: bool | None, pattern: str | None) -> bool | str | None:
    """Return the `Annotator` argument for the two options."""
    if pattern is not None and join_channels is False:
        raise InputError("Choose either --channel-pattern or --no-join-channels.")
    return join_channels if pattern is None else pattern


def warn_of(title: str, reasons: dict[str, str], most: int | None = _LISTED) -> None:
    """List some names with their reasons, if there are any."""
    if reasons:
        lines = [f"  {name}: {reason}" for name, reason in list(reasons.items())[:most]]
        more = [f"  and {len(reasons) - len(lines):,} more"] * (len(reasons) > len(lines))
        warn("\n".join([f"{title}:", *lines, *more]))
