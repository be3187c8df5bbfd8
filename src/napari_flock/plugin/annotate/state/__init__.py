"""What the parts of the panel share: the open folder, the page on show and its ticks."""
