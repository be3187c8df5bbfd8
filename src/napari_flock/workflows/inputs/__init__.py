"""From the files, folders and patterns that a person names to a list of images with their masks."""
