"""The files of microscope makers."""
