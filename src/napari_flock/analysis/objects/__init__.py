"""Turning a class into objects, and measuring them."""
