"""A reader for each format, and a writer for those that take labels."""
