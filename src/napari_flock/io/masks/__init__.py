"""Masks from rasters, polygons, bands and cloud layers, on the grid of their image."""
