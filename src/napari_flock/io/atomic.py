"""Writing so that a failure leaves neither a half-written file nor a damaged old one."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from napari_flock.errors import FlockError, StorageError


@contextmanager
def replacing(target: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a path with the target's name in a hidden folder beside it; on success move it into place.

    Side files written next to the yielded path move with it.
    """
    target = Path(target)
    scratch = target.with_name(f".partial-{secrets.token_hex(6)}")
    try:
        scratch.mkdir()
        yield scratch / target.name
        # The target goes last, so that its presence means that the whole output is there.
        for written in sorted(scratch.iterdir(), key=lambda path: path.name == target.name):
            final = target.with_name(written.name)
            if written.is_dir() and final.is_dir():
                final.rename(scratch / f"{written.name}.replaced")
            written.replace(final)
    except FlockError:
        raise
    except OSError as error:
        raise StorageError(f"Cannot write {target}: {error.strerror or error}.") from error
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
