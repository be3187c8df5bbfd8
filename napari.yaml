name: napari-flock
display_name: Flock
