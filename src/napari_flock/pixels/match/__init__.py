"""Bringing an image to the scale of shared classes, and judging how well they suit it."""
