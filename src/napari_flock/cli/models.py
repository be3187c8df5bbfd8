"""``napari-flock show`` and ``edit``: looking at a saved model, and naming, recolouring and merging its classes."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from napari_flock.cli.options import Model, Overwrite, listed
from napari_flock.cli.reporting import refuse_existing, say
from napari_flock.errors import InputError

if TYPE_CHECKING:
    from napari_flock.pixels.classification import PixelModel


def register(app: typer.Typer) -> None:
    """Add the commands."""
    app.command()(show)
    app.command()(edit)


def show(model: Model) -> None:
    """List the channels and classes of a saved model."""
    from napari_flock.pixels.classification import PixelModel

    _describe(PixelModel.load(model))


def edit(
    model: Model,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="Where to save the edited model.")],
    name: Annotated[list[str] | None, typer.Option(metavar="CLASS=NAME", help="Name a class: 1=water.")] = None,
    color: Annotated[
        list[str] | None, typer.Option(metavar="CLASS=COLOR", help="Colour it: 1=navy, 1=#1f78b4.")
    ] = None,
    merge: Annotated[list[str] | None, typer.Option(metavar="CLASS,CLASS", help="Make these one class: 2,3.")] = None,
    classes: Annotated[int | None, typer.Option(metavar="N", help="Go to another count, with no new search.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Name, recolour or merge the classes of a saved model.

    A CLASS is a number or name as 'show' lists it, before any of the edits. Options may be repeated.
    """
    from PIL import ImageColor

    from napari_flock.pixels.classification import PixelModel

    refuse_existing(output, overwrite)
    original = edited = PixelModel.load(model)
    if classes is not None:
        if name or color or merge:
            raise InputError("--classes makes new classes, so give it alone; then edit the model that it saves.")
        edited = edited.with_count(classes)
    now = {code: code for code in original.codes}  # What each of the original classes is numbered by now.

    def current(text: str) -> int:
        return now[_number(original, text)]

    for group in merge or ():
        members = sorted({current(text) for text in listed(group) or ()})
        if len(listed(group) or ()) < 2:
            raise InputError(f"--merge takes two classes or more, such as 2,3; it was given {group!r}.")
        if len(members) > 1:
            left, edited = [code for code in edited.codes if code not in members[1:]], edited.merged(members)
            moved = dict(zip(left, edited.codes, strict=True))
            now = {code: moved.get(old, moved[members[0]]) for code, old in now.items()}
    for text in name or ():
        which, value = _assignment("--name", text)
        edited = edited.renamed(current(which), value)
    for text in color or ():
        which, value = _assignment("--color", text)
        try:
            red, green, blue = ImageColor.getrgb(value)[:3]
        except ValueError as error:
            raise InputError(f"{value!r} is not a colour; give a name such as navy, or #rrggbb.") from error
        edited = edited.recolored(current(which), f"#{red:02x}{green:02x}{blue:02x}")
    edited.save(output)
    _describe(edited)
    say(f"Wrote {output}.")


def _assignment(flag: str, text: str) -> tuple[str, str]:
    which, equals, value = text.partition("=")
    if not equals:
        raise InputError(f"{flag} takes a class, = and a value, such as 1=blue; it was given {text!r}.")
    return which, value.strip()


def _number(model: "PixelModel", text: str) -> int:
    wanted = text.strip().casefold()
    found = [number for number in model.codes if str(number) == wanted]
    found = found or [
        number for number, name in zip(model.codes, model.names, strict=True) if name.casefold() == wanted
    ]
    if len(found) != 1:
        raise InputError(f"{text!r} is not one of the model's classes; they are {', '.join(map(str, model.codes))}.")
    return found[0]


def _describe(model: "PixelModel") -> None:
    say(model.verdict)
    if model.channel_names:
        say(f"Channels: {', '.join(model.channel_names)}")
    say(f"Intensity scale: {model.scaling}")
    for number, name, color in zip(model.codes, model.names, model.colors, strict=True):
        say(f"{number:>3}  {color}  {name}")
    if not model.is_taught:
        say(f"Counts that --classes can go to: {', '.join(map(str, sorted(model.scores)))}")
