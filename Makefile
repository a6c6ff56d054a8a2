PYTHON ?= python3
BIN := .venv/bin

.PHONY: study test test-long test-lowest fuzz lint bench gpu gallery examples

study: .venv/run
	$(BIN)/coverlab run experiments/sandwich.yaml

# Many tests start a new Python, which would otherwise compile every module where bytecode is not written on import.
test: .venv/dev
	$(BIN)/python -m compileall -q harness kernels
	$(BIN)/pytest -q -n auto -m "not long"

test-long: .venv/dev
	$(BIN)/pytest -q -n auto -m long

# With the oldest release of each dependency that pyproject.toml allows. The linters, which need newer ones, are left out.
test-lowest: .venv-lowest/test
	.venv-lowest/bin/pytest -q -n auto $(TESTS)

fuzz: .venv/dev
	COVERLAB_SEEDS=0:300 $(BIN)/pytest -q -n auto tests/properties

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# The two variables pin an old OpenBLAS kernel on some machines, which would slow the peers.
bench: .venv/dev
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/pytest -o addopts=--import-mode=importlib -W default -q tests/benchmarks --write-docs

# On a machine with an NVIDIA GPU: check its results against the processor's, and time both.
gpu: .venv/dev
	$(BIN)/pytest -o addopts=--import-mode=importlib -v -rs tests/benchmarks/test_gpu.py

gallery: .venv/run
	$(BIN)/python docs/gallery.py

# Writes what the manual's examples print into its pages.
examples: .venv/run
	$(BIN)/python docs/examples.py

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/run: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e .
	touch $@

.venv/dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e ".[dev]"
	touch $@ .venv/run

.venv-lowest/test: pyproject.toml .ci/lowest.py
	$(PYTHON) -m venv --clear .venv-lowest
	$(PYTHON) .ci/lowest.py > .venv-lowest/constraints.txt
	.venv-lowest/bin/pip install -q -c .venv-lowest/constraints.txt -e ".[test]"
	touch $@
