"""The errors that reach users. Each message gives the cause and what to do about it.

None derives from ``RuntimeError``, which napari's generator workers swallow.
"""


class FlockError(Exception):
    """A problem that the user can put right; shown as one message, without a traceback."""


class InputError(FlockError, ValueError):
    """An image, file, table or setting cannot be used as it is."""


class StorageError(FlockError, OSError):
    """Something could not be written. What was there before is unchanged."""


class Cancelled(Exception):
    """The work stopped because its cancel event was set."""
