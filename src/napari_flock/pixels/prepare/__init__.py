"""What is worked out from one image alone: blocks, a sample, its surround and shading, and features."""
