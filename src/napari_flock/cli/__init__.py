"""The ``napari-flock`` command."""
