"""``napari-flock cut`` and ``put-back``."""

from pathlib import Path
from typing import Annotated

import typer

from napari_flock.cli.options import Overwrite, listed
from napari_flock.cli.reporting import print_table, progress_bar, refuse_existing, say, warn
from napari_flock.errors import InputError
from napari_flock.execution import Job

_MOST_ROWS_SHOWN = 100  # A plate of 96 wells.


def register(app: typer.Typer) -> None:
    """Add the commands."""
    app.command()(cut)
    app.command("put-back")(put_back)


def cut(
    source: Annotated[Path, typer.Argument(metavar="SOURCE", help="A batch's output folder, or an image for tiles.")],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FOLDER", help="A new folder for the crops.")],
    objects: Annotated[
        str | None, typer.Option(metavar="CLASS", help="By name or number. By default the objects that the batch has.")
    ] = None,
    size: Annotated[
        int | None, typer.Option(metavar="N", help="The side in pixels. By default it fits the objects; 64 for tiles.")
    ] = None,
    exclude: Annotated[
        str | None, typer.Option(metavar="MASK", help="For tiles, leave out what this marks, such as 'clouds'.")
    ] = None,
) -> None:
    """Cut every object of a batch, or the tiles of an image, into one folder to annotate."""
    from napari_flock.workflows import crops
    from napari_flock.workflows.inputs.finding import find_inputs
    from napari_flock.workflows.outputs.receipts import Receipts

    with progress_bar() as progress:
        if Receipts(source).exist():
            if exclude is not None:
                raise InputError("--exclude is for tiles. A batch's objects follow the masks that it was run with.")
            count = crops.cut_batch(source, output, objects=listed(objects), size=size, progress=progress)
        elif objects is not None or len(images := find_inputs(source, exclude=exclude)) > 1:
            raise InputError(f"{source} is no batch's folder. To cut objects, first classify the images into a folder.")
        else:
            count = crops.cut_tiles(images[0].open(), output, size=size or 64, name=images[0].name, progress=progress)
    say(f"Wrote {count:,} crops to {output}. Label them in Annotate folder, and then run put-back.")


def put_back(
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="A folder of crops that has been labelled.")],
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="For the crops of one image, the label file to write."),
    ] = None,
    by: Annotated[
        str | None, typer.Option(metavar="PATTERN", help="For a batch, the rates' groups, as in '{plate}/{well}_*'.")
    ] = None,
    batch: Annotated[Path | None, typer.Option(metavar="FOLDER", help="The batch's folder, if it has moved.")] = None,
    project: Annotated[Path | None, typer.Option(help="Where the marks are kept, if not in FOLDER.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Put the labels given to crops back: on every field of a batch with rates by well, or as a map with areas."""
    from napari_flock.annotation.annotator import Annotator
    from napari_flock.io.filenames import checked_label_suffix
    from napari_flock.workflows import crops

    is_of_batch = crops.is_of_batch(folder)
    if is_of_batch == (output is not None):
        crops.check_cut(folder)
        raise InputError("A batch's labels go into its own folder: leave out -o." if is_of_batch else "Give -o FILE.")
    with Annotator(folder, project) as annotator, progress_bar() as progress:
        if output is None:
            report = crops.return_to_batch(annotator, batch=batch, by=by, progress=progress)
            table, written = report.rates, [report.folder / "rates.csv", report.folder / "objects.csv"]
        else:
            checked_label_suffix(output)
            returned = crops.map_of_crops(annotator)
            for path in (written := returned.paths(output)):
                refuse_existing(path, overwrite)
            returned.write(output, Job(progress))
            table = returned.areas
    print_table(table.head(_MOST_ROWS_SHOWN))
    say(f"Wrote {', '.join(map(str, written))}{'' if output else ', and the labels of each field'}.")
    if output is not None and returned.note:
        warn(returned.note)
    if output is None and report.failures:
        warn("\n".join(report.failure_lines()))
        raise typer.Exit(1)
