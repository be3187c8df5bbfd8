"""Reading labels back with their names and colours: from label files, and from shapes with a class."""
