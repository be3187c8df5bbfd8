"""How a work file is told from others, without loading what reads it."""

from pathlib import Path

WORK_SUFFIX = ".flock"


def is_work_file(path: Path) -> bool:
    """Tell a work file by its name."""
    return path.suffix.lower() == WORK_SUFFIX
