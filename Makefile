PYTHON ?= python3
DATA ?= ../shared/data
BIN := .venv/bin
# ASTRA and Triton have wheels for Linux on x86-64 only. Elsewhere, their tests are skipped.
EXTRAS := dev$(if $(filter Linux-x86_64,$(shell uname -s)-$(shell uname -m)),$(shell echo ,peers))
PYTEST := WELLPOSED_DATA=$(DATA) OMP_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --dist worksteal

.PHONY: demo test test-slow lint docs bench gpu-check

demo: .venv/installed
	$(BIN)/wellposed demo -o demo

test: .venv/developing
	$(PYTEST) --only quick

test-slow: .venv/developing
	$(PYTEST) --only slow

lint: .venv/developing
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/developing
	$(BIN)/mkdocs build --strict

bench: .venv/developing
	$(BIN)/pip install --quiet -c constraints.txt -e ".[bench]"
	$(BIN)/python benchmarks/run.py $(DATA) $(ONLY)

# Installs nothing: PYTHON must have the dependencies, pytest, Hypothesis and a CUDA build of PyTorch.
gpu-check:
	$(PYTHON) -c "import sys, torch; torch.cuda.is_available() or sys.exit('there is no CUDA GPU')"
	PYTHONPATH=src $(PYTHON) -m pytest -q tests/kernels/test_gpu.py
	PYTHONPATH=src $(PYTHON) benchmarks/gpu.py gpu-figures.json

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -c constraints.txt -e .
	touch $@

.venv/developing: .venv/installed
	$(BIN)/pip install --quiet -c constraints.txt -e ".[$(EXTRAS)]"
	touch $@
