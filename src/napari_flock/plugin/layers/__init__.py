"""Records to and from napari's layers."""
