name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  readme:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - run: bash .ci/run
      - run: make package-check

  matrix:
    runs-on: ${{ matrix.os }}
    strategy:
      fail-fast: false
      matrix:
        include:
          - { os: ubuntu-latest, python: "3.11", qt: pyqt6, resolution: lowest-direct }
          - { os: ubuntu-latest, python: "3.13", qt: pyside6, resolution: highest }
          - { os: macos-latest, python: "3.12", qt: pyqt6, resolution: highest }
          - { os: windows-latest, python: "3.12", qt: pyside6, resolution: highest }
    env:
      NUMBA_THREADING_LAYER: workqueue
    steps:
      - uses: actions/checkout@v4
      - uses: astral-sh/setup-uv@v6
        with:
          python-version: ${{ matrix.python }}
          activate-environment: true
      - uses: pyvista/setup-headless-display-action@v4
        with:
          qt: true
      # Not editable: that needs symbolic links, which Windows checkouts may lack.
      - run: uv pip install --resolution ${{ matrix.resolution }} ".[cluster,dicom,microscopy]" "napari[${{ matrix.qt }}]>=0.10"
      - run: uv pip install --group dev
      - run: uv pip install --no-deps --group oracle
      - run: pytest -q -n 2 --dist loadfile
