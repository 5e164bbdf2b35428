# The tests need Python 3.14, because `flopsearch` and `clevercsv` have no build for 3.15. The demo runs on both.
PYTHON ?= $(shell for name in python3.14 python3.15 python3; do $$name -c '' 2>/dev/null && echo $$name && break; done)
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt --editable
# Two test processes fill two cores, and idle BLAS threads would spin beside them.
ONE_THREAD := OPENBLAS_NUM_THREADS=1 OMP_NUM_THREADS=1

.PHONY: setup demo test lint

setup: .venv/installed-dev

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) .
	touch $@

.venv/installed-dev: .venv/installed
	$(INSTALL) ".[dev]"
	touch $@

demo: .venv/installed
	$(BIN)/firesim study path-analysis --out out/path-analysis --force
	$(BIN)/firesim study dependencies --out out/dependencies --force

test: setup
	$(ONE_THREAD) $(BIN)/pytest --numprocesses 2 --dist loadgroup

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
