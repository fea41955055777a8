PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test test-jax lint docs

demo: $(VENV)/installed
	$(BIN)/keras-fame demo --out demo-output --overwrite

# One thread for each worker: the models are too small to gain from more.
test: export OMP_NUM_THREADS = 1
test: export TF_NUM_INTRAOP_THREADS = 1
test: export TF_NUM_INTEROP_THREADS = 1
test: $(VENV)/installed-dev
	$(BIN)/pytest -q -n 2 --dist loadfile

test-jax: $(VENV)/installed-dev
	KERAS_BACKEND=jax $(BIN)/pytest -q -n 2 --dist loadfile tests/layers tests/transforms

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: $(VENV)/installed-dev
	$(BIN)/python docs/write_api.py

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@
