"""Between files and one record of pixels, axes, valid mask and geometry."""
