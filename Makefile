# Each target sets up its own environment in .venv. It needs only Python 3.11 or later.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test

demo: .venv/.package
	$(BIN)/lit-seq demo

test: .venv/.development
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest -q -n 2 --dist loadfile

.venv/.package: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	touch $@

.venv/.development: .venv/.package
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
