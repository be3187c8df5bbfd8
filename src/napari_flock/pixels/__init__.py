"""From an image to its classes."""
