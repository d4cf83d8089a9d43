# Each target sets up its own environment in .venv. It needs only Python 3.11 or later.
PYTHON ?= python3
BIN := .venv/bin
LOWEST ?= .venv/lowest
TORCH ?= $(shell grep '^torch==' constraints.txt)

.PHONY: demo check-machine docs test test-lowest mypy pytest

demo: .venv/.package
	$(BIN)/lit-seq demo

check-machine: .venv/.package
	$(BIN)/python scripts/benchmarks/machine.py

docs: .venv/.development
	$(BIN)/mkdocs build --strict

test: .venv/.development
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(MAKE) --no-print-directory --jobs 2 mypy pytest

# mypy uses one core, so it runs beside the tests.
mypy: .venv/.development
	$(BIN)/mypy

# The tests write thousands of small files, which some disks take milliseconds each to delete. So they go to /dev/shm
# if it has 8 GB free and lets programs run.
IN_MEMORY = $(shell findmnt -nbo AVAIL,OPTIONS /dev/shm 2>/dev/null | awk '$$1 > 8e9 && !/noexec/ { print "-p /dev/shm"; exit }')
pytest: .venv/.development
	folder=$$(mktemp -d $(IN_MEMORY)) && trap 'rm -rf "$$folder"' EXIT && trap 'exit 130' INT TERM \
		&& $(BIN)/pytest -q -n 2 --dist loadfile --basetemp "$$folder" $(TESTS)

# The tests, with each dependency at the lowest version that pyproject.toml allows. For torch too: TORCH=torch==2.11.0
test-lowest:
	$(PYTHON) -m venv $(LOWEST)
	sed -E 's/\[signatures]//' pyproject.toml | grep -oE '"[a-z0-9_-]+>=[0-9.]+' | grep -v '"torch>' \
		| sed 's/"//; s/>=/==/' > $(LOWEST)/constraints.txt
	$(LOWEST)/bin/pip install --quiet --constraint $(LOWEST)/constraints.txt '$(TORCH)' --editable '.[dev]'
	$(LOWEST)/bin/pytest -q $(TESTS)

.venv/.package: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	touch $@

# Compiling every installed module takes longer than installing it. Python compiles those that the tests import.
unexport PYTHONDONTWRITEBYTECODE
.venv/.development: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile --constraint constraints.txt --editable '.[dev]'
	touch .venv/.package $@
