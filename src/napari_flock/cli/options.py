"""The options that ``classify`` and ``apply`` share, and those that derive from the settings."""

import inspect
from collections import Counter
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer.core import TyperCommand

from napari_flock.io.filenames import LABEL_SUFFIXES
from napari_flock.pixels.settings import Settings

_FLAGS = {"n_clusters": "--classes", "max_clusters": "--max-classes", "random_state": "--seed"}


Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace existing outputs. Inputs are never replaced.")]
Model = Annotated[Path, typer.Argument(metavar="MODEL", help="A saved model.")]


def _option(name: str, kind: Any, default: Any, *flags: str, **details: Any) -> inspect.Parameter:
    annotation = Annotated[kind, typer.Option(*flags, **details)]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def _text(name: str, metavar: str, text: str) -> inspect.Parameter:
    return _option(name, str | None, None, f"--{name.replace('_', '-')}", metavar=metavar, help=text)


def _repeated(name: str, metavar: str, text: str) -> inspect.Parameter:
    flag = f"--{name.replace('_', '-')}"
    return _option(name, list[str] | None, None, flag, metavar=metavar, help=f"{text} May be repeated.")


class StrictCommand(TyperCommand):
    """Refuses a second value for an option that takes one, where the last would win in silence."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Parse as usual, after counting the options."""
        for option, count in Counter(self.make_parser(ctx).parse_args(list(args))[2]).items():
            if count > 1 and not option.multiple and not getattr(option, "is_flag", False):
                ctx.fail(f"{' / '.join(option.opts)} is given {count} times, and takes one value. Give it once.")
        return super().parse_args(ctx, args)


FILE_OPTIONS = (
    _option(
        "output",
        str,
        inspect.Parameter.empty,
        "--output",
        "-o",
        metavar="OUT",
        help=f"For one image, a file that ends in {', '.join(LABEL_SUFFIXES)}. Otherwise a folder, which also gets "
        "the model, a table of volumes or areas, dseg.tsv and pages of overlays.",
    ),
    _option(
        "contrasts",
        list[str] | None,
        None,
        "--with",
        metavar="PATTERN",
        help="A further channel of each image, such as 'data/*_FLAIR.nii.gz'. May be repeated.",
    ),
    _repeated(
        "mask",
        "MASK",
        "Classify only where this is not zero, as inside a brain mask. It is a raster or polygon file, a pattern, or "
        "the name of a band. The values to keep may follow: atlas.nii.gz=2,41.",
    ),
    _repeated(
        "exclude",
        "MASK",
        "Leave out the pixels that this marks; given as for --mask. 'clouds' is a satellite product's cloud layer.",
    ),
    _repeated("mask_values", "N,N", "The values of --mask to keep, in place of all but zero; once for each mask."),
    _repeated("exclude_values", "N,N", "The values of --exclude to leave out, such as 3,8-10; once for each mask."),
    _text("channels", "A,B", "Use only these bands or channels, by name or by number from 1."),
    _option("stack", bool, False, "--stack", help="Take all the files as the channels of one image."),
    _text("axes", "TCZYX", "A letter for each axis, where the file does not say or says wrongly."),
    _option("series", int | None, None, "--series", metavar="N", help="Only this image of a file with several."),
    _text("format", "SUFFIX", "The format of the labels in a folder. By default it follows each input's."),
    _option(
        "table", Path | None, None, "--table", metavar="CSV", help="With one output file, also write the class table."
    ),
    _text(
        "objects", "CLASS", "Count and measure the objects of this class, by name or number. Touching ones are split."
    ),
    _option("no_split", bool, False, "--no-split", help="Take each connected piece as one object."),
    _option("no_border", bool, False, "--no-border", help="Leave out the objects that the image's border cuts."),
    _option(
        "min_pixels",
        int | None,
        None,
        "--min-pixels",
        metavar="N",
        min=0,
        help="Leave out smaller objects. By default only specks are.",
    ),
    _text("by", "PATTERN", "Also count the objects by parts of the images' paths, as in '{plate}/{well}_*'."),
    _repeated("also", "WHAT", "Also save confidence, probabilities, polygons or methods."),
    inspect.Parameter("overwrite", inspect.Parameter.KEYWORD_ONLY, default=False, annotation=Overwrite),
    _text("scheduler", "ADDRESS", "Run on the dask cluster whose scheduler is at this address."),
)


def setting_options() -> list[inspect.Parameter]:
    """Return an option for each field of `Settings`, with its help, default and range."""
    options = []
    for setting in fields(Settings):
        rules, flag = setting.metadata, _FLAGS.get(setting.name, f"--{setting.name.replace('_', '-')}")
        kind: Any
        if "choices" in rules:
            kind, limits = Literal[rules["choices"]], {}
        else:
            kind, limits = type(rules["least"]) | None, {"min": rules["least"], "max": rules["most"], "metavar": "N"}
        options.append(_option(setting.name, kind, setting.default, flag, help=rules["help"], **limits))
    return options


def with_options(*options: inspect.Parameter) -> Callable[[Any], Any]:
    """Declare the options that a command takes as ``**keywords``. Its keyword-only ones are listed after them."""

    def declare(command: Any) -> Any:
        own = inspect.signature(command).parameters.values()
        first = [parameter for parameter in own if parameter.kind is parameter.POSITIONAL_OR_KEYWORD]
        last = [parameter for parameter in own if parameter.kind is parameter.KEYWORD_ONLY]
        command.__signature__ = inspect.Signature([*first, *options, *last])
        command.__annotations__ = {each.name: each.annotation for each in (*first, *options, *last)}
        return command

    return declare


def listed(text: str | None) -> list[str] | None:
    """Split an option's value at its commas."""
    return None if text is None else [part.strip() for part in text.split(",") if part.strip()]
