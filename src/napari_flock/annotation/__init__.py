"""From a folder of images to its labels."""
