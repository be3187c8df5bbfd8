"""From an image and its examples to a taught model, where the next example would help most, and classes by texture."""
