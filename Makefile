PYTHON ?= python3
DATA ?= ../shared/data
BIN := .venv/bin
# ASTRA has wheels for Linux on x86-64 only. Elsewhere, the tests against it are skipped.
EXTRAS := dev$(if $(filter Linux-x86_64,$(shell uname -s)-$(shell uname -m)),$(shell echo ,peers))

.PHONY: demo test lint bench

demo: .venv/installed
	$(BIN)/wellposed demo -o demo

test: .venv/developing
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --dist worksteal

lint: .venv/developing
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/developing
	$(BIN)/python benchmarks/run.py $(DATA) $(ONLY)

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -c constraints.txt -e .
	touch $@

.venv/developing: .venv/installed
	$(BIN)/pip install --quiet -c constraints.txt -e ".[$(EXTRAS)]"
	touch $@
