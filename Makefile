PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python
# Tests and screenshots get a display of their own wherever Xvfb exists.
XVFB = $(if $(shell command -v xvfb-run),xvfb-run -a -s "-screen 0 1600x1000x24")

.PHONY: demo test lint docs screenshots benchmark package-check install

demo: install
	$(BIN)/napari-flock demo

test: lint
	$(XVFB) $(BIN)/pytest -q -n 2 --dist loadfile
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build --strict

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: install
	$(BIN)/mkdocs serve

screenshots: install
	for script in classify annotate measuring; do $(XVFB) $(BIN)/python docs/scripts/$$script.py || exit 1; done

benchmark: install
	$(XVFB) $(BIN)/python tests/benchmarks/everything.py $(DATA) $(TORCH_PYTHON)

package-check: install
	sh .ci/package-check $(BIN)/uv

install: $(VENV)/installed
	@sh .ci/system-libraries

$(VENV)/installed: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	test -x $(BIN)/uv || $(BIN)/python -m pip install --quiet uv
	$(INSTALL) --editable ".[cluster,dicom,microscopy]" --group dev "napari[pyqt6]"
	$(INSTALL) --no-deps --group oracle
	touch $@
