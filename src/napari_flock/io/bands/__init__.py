"""The bands of scenes: their files, their products' scales, and which of them to use."""
