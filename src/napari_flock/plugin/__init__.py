"""What napari loads: dock widgets, reader, writer and sample data."""
