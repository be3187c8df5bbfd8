"""The ``napari-flock`` command. Commands import what they need when they run, so that ``--help`` is quick."""

import atexit
import gc
import logging
import signal
import sys
import warnings
from collections.abc import Sequence
from typing import Annotated

import typer

from napari_flock.cli import crops, demo, folders, images, measures, models
from napari_flock.cli.options import StrictCommand
from napari_flock.cli.reporting import say, warn
from napari_flock.errors import FlockError
from napari_flock.version import __version__

app = typer.Typer(add_completion=False, no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False)


def _print_version(wanted: bool) -> None:
    if wanted:
        say(f"napari-flock {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """Classify pixels without giving a class count, and label folders of images."""


images.register(app)
models.register(app)
measures.register(app)
crops.register(app)
folders.register(app)
app.command()(demo.demo)
for command in app.registered_commands:
    command.cls = StrictCommand


def _tune_interpreter() -> None:
    # Imports make many lasting objects, which need no searching for garbage, then or at exit.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command and exit. A problem that the user can put right is one message and exit status 1."""
    if arguments is None:  # The process is ours.
        _tune_interpreter()
    # What format libraries log about a bad file is said once, by the error that follows.
    logging.getLogger("tifffile").disabled = logging.getLogger("nibabel.global").disabled = True
    # A job scheduler stops a run with SIGTERM; unwinding as for Ctrl-C removes unfinished files.
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: warn(f"Warning: {message}")
            app(arguments, prog_name="napari-flock", windows_expand_args=False)
    except (FlockError, OSError) as error:
        warn(f"Error: {error}")
        sys.exit(1)
    except MemoryError:
        warn("Error: there is not enough memory for this image.")
        sys.exit(1)
    finally:
        signal.signal(signal.SIGTERM, previous)


if __name__ == "__main__":
    main()
