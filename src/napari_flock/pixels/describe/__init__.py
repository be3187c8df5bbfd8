"""What a pixel looks like in its surroundings: filters at several scales, and DINOv2's patch tokens."""
