"""Classes as data, and their file."""
