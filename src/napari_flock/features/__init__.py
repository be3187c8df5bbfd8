"""From one image to one vector."""
