PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
READY := .venv/ready
export PATH := $(BIN):$(CURDIR)/.tools/bin:$(PATH)

.PHONY: demo test test-all test-fast tools bytecode lint docs bench

demo: $(READY)
	cd examples/layered && $(BIN)/manyforge run --platform manylinux_2_28_x86_64 --no-jax

test: lint tools bytecode
	$(BIN)/pytest -n 2 --dist loadgroup -m "not exhaustive"

test-all: lint bytecode
	$(BIN)/python tests/install_tools.py all
	$(BIN)/pytest -n 2 --dist loadgroup

tools: $(READY)
	$(BIN)/python tests/install_tools.py

test-fast: bytecode
	$(BIN)/pytest -q -n 2 -m "not docker and not slow and not exhaustive"

# As pip would. Under PYTHONDONTWRITEBYTECODE, each start would otherwise compile the source again.
bytecode: $(READY)
	$(BIN)/python -m compileall -q manyforge

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: $(READY)
	$(BIN)/mkdocs build

bench: bytecode
	$(BIN)/python -m benchmarks

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev,s3,dask]"
	touch $@
