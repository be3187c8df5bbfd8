"""Finding classes and their count in one or many samples."""
