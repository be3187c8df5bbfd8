"""An image in memory or read lazily: its record, axes, channels and place."""
