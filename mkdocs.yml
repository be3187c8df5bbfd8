site_name: napari-flock
exclude_docs: scripts/
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]
nav:
  - Start: index.md
  - Walk-throughs:
      - A cohort of brains: cohort.md
      - A satellite scene: scene.md
      - A plate of cells: cell-crops.md
  - Reference:
      - Classify pixels: classify-widget.md
      - Annotate folder: annotate-widget.md
      - Sorting a folder: sorting.md
      - Objects, accuracy and change: analysis.md
      - Command line: command-line.md
      - Python: api.md
      - File formats: formats.md
      - Bands, values and sizes: bands.md
      - Masks: masks.md
      - Teaching by examples: teaching.md
      - Shared classes: shared-classes.md
      - Quality control: quality-control.md
      - Projects: projects.md
      - Features: features.md
      - Clusters: cluster.md
      - Limits: limits.md
  - Methods:
      - Pixel classification: how-classify-works.md
      - Ranking: how-ranking-works.md
      - Measured figures: figures.md
      - Benchmark data: benchmark-data.md
      - The thesis's experiments: thesis-experiments.md
      - Ranking experiments: ranking-experiments.md
  - Architecture: architecture.md
validation:
  anchors: warn
  omitted_files: warn
markdown_extensions: [tables, pymdownx.superfences]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            docstring_options: { warn_unknown_params: false, warnings: false }
            heading_level: 3
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
