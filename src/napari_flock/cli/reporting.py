"""What every command prints: progress, plain messages and tables. Users' text is never read as markup."""

import re
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from napari_flock.execution import Progress
from napari_flock.io.filenames import refuse_existing as refuse_existing

_SECONDS_BETWEEN_LOG_LINES = 5.0  # A quick run logs nothing, and a slow one is seen to be alive.
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def say(text: str) -> None:
    """Print a result."""
    encoding = sys.stdout.encoding or "utf-8"
    print(_printable(text).encode(encoding, "replace").decode(encoding), flush=True)


def warn(text: str) -> None:
    """Print a warning or an error, on standard error."""
    print(_printable(text), file=sys.stderr, flush=True)


def print_table(table: Any) -> None:
    """Print a pandas table without its index."""
    say(
        table.to_string(index=False, float_format=lambda value: f"{value:.4g}" if abs(value) < 1000 else f"{value:.0f}")
    )


@contextmanager
def progress_bar() -> Iterator[Progress]:
    """Yield a progress callback. It draws a bar on a terminal, and writes a line now and then to a log."""
    if not sys.stderr.isatty():
        last = time.monotonic()

        def log(share: float, step: str) -> None:
            nonlocal last
            if time.monotonic() - last >= _SECONDS_BETWEEN_LOG_LINES:
                last = time.monotonic()
                warn(f"{share:4.0%} {step}")

        yield log
        return

    from rich import progress as parts
    from rich.console import Console

    columns = (
        parts.BarColumn(),
        parts.TaskProgressColumn(),
        parts.TimeElapsedColumn(),
        parts.TextColumn("{task.description}", markup=False),
    )
    with parts.Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("Starting", total=1.0)
        yield lambda share, step: bar.update(task, completed=share, description=_printable(step))


def _printable(text: str) -> str:
    """Replace what a terminal would obey, or could not encode, in a name from a file."""
    return _CONTROL.sub("?", text)
