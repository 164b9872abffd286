PYTHON ?= python3
GPU ?= cuda
MINUTES ?= 9
# uv installs several times as fast, but does not read pip's configuration.
INSTALLER ?= pip
BIN := .venv/bin
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)

.PHONY: demo linker test test-front-end test-slow lint bench notebooks gpu-check gpu-bench

install.pip := $(BIN)/python -m pip install --quiet
install.uv := $(BIN)/uv pip install --quiet --python .venv

$(BIN)/pip:
	$(PYTHON) -m venv .venv

$(BIN)/uv: | $(BIN)/pip
	$(install.pip) uv

# Each stamp records that one set of extras is installed.
.venv/%.stamp: pyproject.toml | $(BIN)/$(INSTALLER)
	$(install.$(INSTALLER)) --editable ".[$*]"
	touch $@

demo: .venv/dev.stamp
	$(BIN)/python -m examples.demo

# AMD code objects need ROCm's linker, or any recent LLD.
linker: .venv/dev.stamp
	@$(BIN)/python -c "from nbx.targets.gpu.rocm.toolkit import linker; linker()" 2>/dev/null \
		|| (set -x; $(SUDO) apt-get update -qq && $(SUDO) apt-get install -y -qq lld-19)

# The GPU compilers need no GPU, and Linux has packages of them.
TEST_STAMPS := .venv/dev.stamp $(if $(filter Linux,$(shell uname -s)),.venv/cuda.stamp linker)

# There is a worker on every core, so BLAS's idle threads would only spin in their way.
test: $(TEST_STAMPS)
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest -n auto --dist loadgroup

# The front end reads bytecode, which differs in each Python: make test-front-end OTHER=python3.14
test-front-end: $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(OTHER) .venv/other
	$(BIN)/uv pip install --quiet --python .venv/other --editable . "dask[array]" hypothesis psutil pytest scipy xarray
	.venv/other/bin/python -m pytest -k "not sim" tests/tracing tests/library/test_control.py

test-slow: $(TEST_STAMPS)
	$(BIN)/python -m pytest -m slow

lint: .venv/dev.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

bench: .venv/bench.stamp
	$(BIN)/python -m benchmarks.run $(ONLY)

notebooks: .venv/dev.stamp
	$(BIN)/jupyter execute --inplace notebooks/*.ipynb

# These use the Python that is already installed, and download nothing.
gpu-check:
	$(PYTHON) -m tools.check_gpu --target $(GPU) --minutes $(MINUTES)

gpu-bench:
	$(PYTHON) -m benchmarks.gpu --target $(GPU) $(ONLY)
