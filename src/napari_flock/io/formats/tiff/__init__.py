"""TIFF files that are not left to GDAL, and labels as GeoTIFF or OME-TIFF."""
