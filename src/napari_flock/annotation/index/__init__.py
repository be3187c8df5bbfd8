"""What is computed from a folder's pictures, and can be made again: vectors, rows and thumbnails."""
