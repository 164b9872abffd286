PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-slow lint bench notebook gpu-check

$(BIN)/python:
	$(PYTHON) -m venv .venv

# Each stamp records that one set of extras is installed.
.venv/%.stamp: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@

demo: .venv/dev.stamp
	$(BIN)/python -m examples.demo

# NVIDIA's compilers need no GPU, and pip has them for Linux.
TEST_STAMPS := .venv/dev.stamp $(if $(filter Linux,$(shell uname -s)),.venv/cuda.stamp)

test: $(TEST_STAMPS)
	$(BIN)/python -m pytest -n auto

test-slow: $(TEST_STAMPS)
	$(BIN)/python -m pytest -m slow

lint: .venv/dev.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv/bench.stamp
	$(BIN)/python -m benchmarks.run $(ONLY)

notebook: .venv/dev.stamp
	$(BIN)/jupyter execute --inplace notebooks/five_cases.ipynb

# Uses the Python that is already installed, and downloads nothing.
gpu-check:
	$(PYTHON) -m pytest --target cuda
