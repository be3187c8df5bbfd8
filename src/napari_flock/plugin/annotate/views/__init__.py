"""What the panel draws: the grid and its thumbnails, the label bar, the plot, and the image in the viewer."""
