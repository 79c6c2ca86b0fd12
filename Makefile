PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
READY := .venv/ready
export PATH := $(BIN):$(CURDIR)/.tools/bin:$(PATH)

.PHONY: demo test test-fast lint bench

demo: $(READY)
	cd examples/layered && $(BIN)/manyforge run --platform manylinux_2_28_x86_64 --no-jax

test: lint
	$(BIN)/python tests/install_tools.py
	$(BIN)/pytest

test-fast: $(READY)
	$(BIN)/pytest -q -n 2 -m "not docker and not slow"

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(READY)
	$(BIN)/python -m benchmarks

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev,s3,dask]"
	touch $@
