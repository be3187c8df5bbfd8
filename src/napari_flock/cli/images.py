"""``napari-flock classify`` and ``apply``."""

import os
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from napari_flock.cli.options import FILE_OPTIONS, Model, listed, setting_options, with_options
from napari_flock.cli.reporting import print_table, progress_bar, refuse_existing, say, warn
from napari_flock.errors import InputError
from napari_flock.execution import Job, connected
from napari_flock.io import filenames
from napari_flock.pixels.settings import Settings

if TYPE_CHECKING:
    from napari_flock.io.image.record import ImageRecord
    from napari_flock.pixels.classification import PixelModel
    from napari_flock.workflows.inputs.finding import Input

_MOST_CHANNELS_SHOWN = 13  # All of Sentinel-2's bands.
_MOST_FRAMES_SHOWN = 20  # With a few classes each, about two screens.

Images = Annotated[
    list[str],
    typer.Argument(
        metavar="IMAGE",
        help="Files, folders, or quoted patterns with *. A scene's band files are one image, as is a DICOM series.",
    ),
]


def register(app: typer.Typer) -> None:
    """Add the commands."""
    app.command()(classify)
    app.command()(apply)


@with_options(*FILE_OPTIONS, *setting_options())
def classify(
    images: Images,
    *,
    save_model: Annotated[Path | None, typer.Option(metavar="FILE", help="Save the model, to edit or apply.")] = None,
    separate: Annotated[bool, typer.Option("--separate", help="Find each image's own classes.")] = False,
    examples: Annotated[
        str | None,
        typer.Option(
            metavar="FILE", help="Teach the classes by a label file, polygons or points, or a pattern of them."
        ),
    ] = None,
    field: Annotated[str | None, typer.Option(metavar="NAME", help="The field that has the shapes' class.")] = None,
    **options: Any,
) -> None:
    """Find classes of pixels, and write label images.

    Several images share one model, so that a class means the same in each. Run the same command again to resume.
    """
    settings = Settings(**{setting.name: options[setting.name] for setting in fields(Settings)})
    if examples is not None and separate:
        raise InputError("Examples teach one model for all the images. Leave out --separate or --examples.")
    _run(images, settings, options | {"examples": examples, "field": field}, save_model=save_model, shared=not separate)


@with_options(*FILE_OPTIONS)
def apply(model: Model, images: Images, **options: Any) -> None:
    """Label images with the classes of a saved model.

    Run the same command again to resume.
    """
    from napari_flock.pixels.classification import PixelModel

    _run(images, PixelModel.load(model), options, model_path=model)


def _run(
    images: list[str],
    rule: "PixelModel | Settings",
    options: dict[str, Any],
    *,
    model_path: Path | None = None,
    save_model: Path | None = None,
    shared: bool = True,
) -> None:
    from napari_flock.workflows.inputs.discovery import passed_over_lines
    from napari_flock.workflows.inputs.finding import find_inputs
    from napari_flock.workflows.inputs.masking import parse_values
    from napari_flock.workflows.single import extra_paths

    inputs = find_inputs(
        images,
        contrasts=options["contrasts"] or (),
        mask_values=[parse_values(text) for text in options["mask_values"] or ()],
        exclude_values=[parse_values(text) for text in options["exclude_values"] or ()],
        channels=listed(options["channels"]),
        examples=options.get("examples"),
        **{name: options[name] for name in ("mask", "exclude", "stack", "axes", "series")},
    )
    options |= _measuring(options)
    output, extras = Path(options["output"]), [path for path in (save_model, options["table"]) if path is not None]
    to_folder = _is_folder(options["output"], inputs)
    read = [path for each in inputs for path in each.paths] + ([model_path] if model_path else [])
    read += filter(None, (each.examples for each in inputs))
    if not to_folder:
        extras += extra_paths(output, options["objects"], options["also"]).values()
    _check_targets(extras if to_folder else [output, *extras], read, output if to_folder else None)
    if not to_folder:
        if options["format"] is not None:
            raise InputError(f"--format is for a folder of outputs; the name {output.name} gives the format here.")
        if options["by"] is not None:
            raise InputError("--by groups the images of a batch. Give a folder as -o.")
        for path in (output, *extras):
            refuse_existing(path, options["overwrite"])
        _run_one(inputs[0], output, _taught(inputs, rule, options), options, save_model)
        for line in passed_over_lines(inputs.passed_over):
            say(line)
    else:
        _run_many(inputs, output, rule, options, save_model, shared)


def _measuring(options: dict[str, Any]) -> dict[str, Any]:
    """Return the options ``objects`` and ``also`` as the workflows take them."""
    from napari_flock.workflows.outputs.extras import ObjectRule, checked_kinds

    classes, choices = (
        listed(options["objects"]),
        (not options["no_split"], options["min_pixels"], not options["no_border"]),
    )
    if classes is None and choices != (True, None, True):
        raise InputError("--no-split, --no-border and --min-pixels are about objects. Also give --objects CLASS.")
    rule = None if classes is None else ObjectRule(tuple(classes), *choices)
    return {"objects": rule, "also": checked_kinds(options["also"] or ())}


def _taught(inputs: "list[Input]", rule: "PixelModel | Settings", options: dict[str, Any]) -> "PixelModel | Settings":
    """Return the model that the examples teach, if there are any."""
    if options.get("examples") is None or not isinstance(rule, Settings):
        return rule
    from napari_flock.workflows.batch.teaching import teach_inputs

    with progress_bar() as progress, connected(options["scheduler"]) as client:
        model, notes = teach_inputs(inputs, rule, options["field"], Job(progress, scheduler=client))
    for note in notes:
        say(note)
    return model


def _is_folder(text: str, inputs: "list[Input]") -> bool:
    output = Path(text)
    if filenames.suffix(output) not in filenames.ZARR and (text.endswith(("/", os.sep)) or filenames.is_folder(output)):
        return True
    if len(inputs) == 1:
        return not (output.suffix and filenames.checked_label_suffix(output))
    if filenames.suffix(output):
        is_one_file = len({each.files for each in inputs}) == 1
        remedy = (
            "Or choose one with --series." if is_one_file else "If they are the channels of one image, add --stack."
        )
        raise InputError(
            f"There are {len(inputs)} images ({inputs[0].name}, {inputs[1].name}, ...), so -o must be a folder, "
            f"not {output.name}. {remedy}"
        )
    return True


def _check_targets(targets: list[Path], read: list[Path], folder: Path | None) -> None:
    """Refuse before any work a target that is an input, is named twice, or cannot be written."""
    from napari_flock.io.atomic import replacing
    from napari_flock.io.sources import refuse_replacing

    refuse_replacing(targets, read)
    for target in targets:
        if filenames.is_folder(target) and not filenames.suffix(target):
            raise InputError(f"{target} is a folder; give the name of a file.")
        if folder is None or target.resolve().parent != folder.resolve():
            with replacing(target):
                pass


def _run_one(
    image: "Input", output: Path, rule: "PixelModel | Settings", options: dict[str, Any], save_model: Path | None
) -> None:
    record = image.open()
    from napari_flock.workflows.single import extra_paths, label_image, notes_on, write_extras

    beside = extra_paths(output, options["objects"], options["also"])
    if "polygons" in beside:
        from napari_flock.analysis.polygons import check_scene

        check_scene(record)
    with progress_bar() as progress, connected(options["scheduler"]) as client:
        job, share = Job(progress, scheduler=client), 0.6 if beside else 1
        result, table = label_image(record, output, rule, job.part(0, share), options["objects"])
        objects = write_extras(result, beside, options["objects"], job.part(share, 1))
    if save_model is not None:
        result.model.save(save_model)
    if options["table"] is not None:
        from napari_flock.io.tables.spreadsheet import write_csv

        write_csv(table, options["table"])
    say(f"{image.name}: {_described(record)}")
    for note in (*notes_on(record, result.record), *result.notes):
        say(f"Note: {note}")
    if isinstance(rule, Settings):
        say(result.model.verdict)
    shown = table.rename(columns={"share_of_classified": "share"})
    if (count := result.record.n_channels) <= _MOST_CHANNELS_SHOWN:
        estimated = result.estimated_table  # A sample's channel means, by which to tell what a class is.
        keys = [name for name in ("frame", "class") if name in estimated]
        means = estimated.set_index(keys).iloc[:, -count:]
        shown = shown.join(means.rename(columns=lambda name: name.replace("mean_", "~")), on=keys)
    if "frame" in shown and (last := shown["frame"].max()) >= _MOST_FRAMES_SHOWN:
        say(f"The first and the last of {last + 1:,} frames; --table writes them all.")
        shown = shown[shown["frame"].isin([0, last])]
    print_table(shown)
    if result.left_out:
        say(f"{result.left_out:.1%} of the pixels are left out (label 0); shares are of the rest.")
    if objects is not None:
        say(objects.summary())
    say(f"Wrote {', '.join(map(str, [output, *beside.values()]))}.")
    if result.poor_fit:
        warn(f"Warning: the model fits this image poorly (misfit {result.misfit:.2f}). Check the labels.")
    if result.fit_problem:
        warn(result.fit_problem)


def _described(record: "ImageRecord") -> str:
    names = record.channel_names or ()
    listing = f" ({', '.join(names)})" if 0 < len(names) <= _MOST_CHANNELS_SHOWN else ""
    channels = f"{record.n_channels} channel{'s' * (record.n_channels > 1)}{listing}"
    return f"read as {record.axes}: {' x '.join(map(str, record.shape))} pixels, {channels}."


def _run_many(
    inputs: "list[Input]",
    folder: Path,
    rule: "PixelModel | Settings",
    options: dict[str, Any],
    save_model: Path | None,
    shared: bool,
) -> None:
    from napari_flock.pixels.classification import PixelModel
    from napari_flock.workflows.batch.fingerprints import holds
    from napari_flock.workflows.batch.run import run_batch
    from napari_flock.workflows.outputs.class_tables import MODEL

    chosen: dict[str, Any] = {"settings": rule, "shared": shared} if isinstance(rule, Settings) else {"model": rule}
    if options["table"] is not None:
        raise InputError(f"--table is for one output file. {folder} gets volumes.csv or areas.csv by itself.")
    # A run that resumes finds its own copy of the model, which is no conflict.
    kept = folder / MODEL
    if save_model is not None and not (kept.is_file() and holds(save_model, PixelModel.load(kept))):
        refuse_existing(save_model, options["overwrite"])
    with progress_bar() as progress:
        report = run_batch(
            inputs,
            folder,
            suffix=options["format"],
            field=options.get("field"),
            overwrite=options["overwrite"],
            save_model=save_model,
            **{name: options[name] for name in ("objects", "by", "also")},
            progress=progress,
            scheduler=options["scheduler"],
            **chosen,
        )
    if report.model is not None and isinstance(rule, Settings) and not report.teaching:
        say(report.model.verdict)
    say(report.outcome())
    for line in report.failure_lines():
        warn(line)
    if report.failures:
        raise typer.Exit(1)
