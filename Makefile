PYTHON ?= python3
GPU ?= cuda
BIN := .venv/bin
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)

.PHONY: demo linker test test-slow lint bench notebooks gpu-check gpu-bench

$(BIN)/python:
	$(PYTHON) -m venv .venv

# Each stamp records that one set of extras is installed.
.venv/%.stamp: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@

demo: .venv/dev.stamp
	$(BIN)/python -m examples.demo

# AMD code objects need ROCm's linker, or any recent LLD.
linker: .venv/dev.stamp
	@$(BIN)/python -c "from nbx.targets.rocm.toolkit import linker; linker()" 2>/dev/null \
		|| (set -x; $(SUDO) apt-get update -qq && $(SUDO) apt-get install -y -qq lld-19)

# The GPU compilers need no GPU, and Linux has packages of them.
TEST_STAMPS := .venv/dev.stamp $(if $(filter Linux,$(shell uname -s)),.venv/cuda.stamp linker)

test: $(TEST_STAMPS)
	$(BIN)/python -m pytest -n auto --dist loadgroup

test-slow: $(TEST_STAMPS)
	$(BIN)/python -m pytest -m slow

lint: .venv/dev.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv/bench.stamp
	$(BIN)/python -m benchmarks.run $(ONLY)

notebooks: .venv/dev.stamp
	$(BIN)/jupyter execute --inplace notebooks/*.ipynb

# These use the Python that is already installed, and download nothing.
gpu-check:
	$(PYTHON) -m pytest --target $(GPU)

gpu-bench:
	$(PYTHON) -m benchmarks.gpu --target $(GPU) $(ONLY)
