name: napari-flock
display_name: Flock
visibility: public
categories: [Segmentation, Annotation, Image Processing, IO, Dataset]
contributions:
  commands:
    - id: napari-flock.classify
      title: Classify pixels (DCPSO)
      python_name: napari_flock.plugin.classify.widget:ClassifyWidget
    - id: napari-flock.annotate
      title: Annotate folder
      python_name: napari_flock.plugin.annotate.widget:AnnotateWidget
    - id: napari-flock.open_image
      title: Open image with its bands and geometry...
      python_name: napari_flock.plugin.commands:open_image
    - id: napari-flock.save_on_image
      title: Save labels on their image's grid...
      python_name: napari_flock.plugin.commands:save_on_image
    - id: napari-flock.read
      title: Read NIfTI, microscopes' files, and Flock's labels and work
      python_name: napari_flock.plugin.commands:get_reader
    - id: napari-flock.write_labels
      title: Save labels on their source's grid
      python_name: napari_flock.plugin.commands:write_labels
    - id: napari-flock.sample_brain
      title: Open the sample brain
      python_name: napari_flock.plugin.commands:sample_brain
    - id: napari-flock.sample_scene
      title: Open the sample scene
      python_name: napari_flock.plugin.commands:sample_scene
    - id: napari-flock.sample_microscopy
      title: Open the sample tissue section
      python_name: napari_flock.plugin.commands:sample_microscopy
    - id: napari-flock.sample_synthetic
      title: Make a synthetic image with known classes
      python_name: napari_flock.plugin.commands:sample_synthetic
  widgets:
    - command: napari-flock.classify
      display_name: Classify pixels (DCPSO)
    - command: napari-flock.annotate
      display_name: Annotate folder
  # napari picks readers by file name alone. Claiming *.tif or folders would put a chooser before every TIFF.
  # Only the names that Flock gives to its own labels are claimed.
  readers:
    - command: napari-flock.read
      filename_patterns:
        ["*.nii", "*.nii.gz", "*.nd2", "*.czi", "*.lif", "*.svs", "*.flock",
         "*_classes.tif", "*_classes.ome.tif", "*_classes.png"]
      accepts_directories: false
  writers:
    - command: napari-flock.write_labels
      display_name: Labels with geometry, colours and names
      layer_types: [labels]
      filename_extensions: [.tif, .tiff, .ome.tif, .ome.tiff, .nii, .nii.gz, .zarr, .ome.zarr, .png]
  sample_data:
    - key: brain
      display_name: Brain (T1 MRI)
      command: napari-flock.sample_brain
    - key: scene
      display_name: Fields (Sentinel-2, four bands)
      command: napari-flock.sample_scene
    - key: microscopy
      display_name: Colon (stained section)
      command: napari-flock.sample_microscopy
    - key: synthetic
      display_name: Synthetic image with known classes
      command: napari-flock.sample_synthetic
  menus:
    napari/layers/segment:
      - command: napari-flock.classify
    napari/layers/classify:
      - command: napari-flock.classify
    napari/layers/annotate:
      - command: napari-flock.annotate
    napari/file/io_utilities:
      - command: napari-flock.open_image
      - command: napari-flock.save_on_image
