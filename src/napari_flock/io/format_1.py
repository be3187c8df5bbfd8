"""Undoing what reading has learnt since pixel models of format 1 were fitted."""

from dataclasses import replace

from napari_flock.io.image.channels import stored_terms, with_bands_back, without_axes
from napari_flock.io.image.record import ImageRecord


def as_stored(record: ImageRecord) -> ImageRecord:
    """Return the image as a model of format 1 knows it: every band, by its number, without a product's scale."""
    from napari_flock.io.formats.tiff.colours import turned_back

    if record.indexed is not None:
        record = replace(without_axes(record.indexed, "C"), sources=record.sources).masked(record.valid)
    record = turned_back(with_bands_back(record) if record.left_out else record)
    if (grid := record.geometry.map) and grid.rpcs and not (grid.crs or grid.control_points or grid.is_rectified):
        record = replace(record, kind=None)  # Which decides on background and shading.
    if not any(band.as_stored for band in record.each_band):
        return replace(record, bands=None) if record.bands else record
    scale, offset, nodata = zip(*stored_terms(record), strict=True)
    return replace(record, value_scale=scale, value_offset=offset, nodata=nodata, bands=None)
