"""Labelling and measuring an image block by block."""
