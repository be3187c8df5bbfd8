"""From an image and its examples to a taught model, and where the next example would help most."""
