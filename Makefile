# make            installs ckgen into .venv, builds instances.yaml and runs an example
# make check      lints, checks types and runs the quick tests, in about two minutes
# make test       lints, checks types and runs the tests, with a fixed sample of the longest
# make test-full  the same, with nothing left out; it needs micromamba, for a current clang and the oldest Python
# make clean      removes all that these made here; the user's cache stays

PYTHON ?= python3
VENV := .venv
# The PyTorch that the tests install: a requirement, with any options for pip. A CPU build is enough.
# A GPU build decides the NVRTC too. Python 3.15 has no wheel of this PyTorch, and takes the newest.
TORCH ?= 'torch==2.13.0; python_version < "3.15"' 'nvidia-cuda-nvrtc==13.0.*; python_version < "3.15"'
# The number of test processes, and more options for pytest.
JOBS ?= auto
PYTEST_FLAGS ?=
# The tests of `make check` touch each layer once. They keep what they compile for the next run.
QUICK := test_layers.py test_functions.py backends calls catalog language problems tensors simulator/test_launches.py \
  operators/test_contract.py kernels/test_instances.py selection/test_registry.py formulas/test_gradients.py \
  library/test_serving.py released/test_formats.py export/test_launches.py pytorch/test_models.py

BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check
# The extra that suits NVIDIA's driver, if there is one.
NVIDIA := $(shell $(PYTHON) -c 'from ctypes import *; v = c_int(); CDLL("libcuda.so.1").cuDriverGetVersion(byref(v)); \
  print("nvidia-cu12" if 0 < v.value < 13000 else "nvidia")' 2>/dev/null)
CMAKE := $(if $(shell command -v cmake),,cmake)

# A stamp's name holds what was asked for, so that asking for something else installs again.
INSTALLED := $(VENV)/installed$(NVIDIA:%=-%)
INSTALLED_FOR_TESTS := $(VENV)/installed-for-tests-$(firstword $(shell echo $(TORCH) | cksum))

# The tests start many processes, which are slow without bytecode.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: all check test test-full clean prerequisites micromamba
.NOTPARALLEL:

all: $(INSTALLED)
	@$(BIN)/python -m compileall -q ckgen
	$(BIN)/ckgen build instances.yaml
	$(BIN)/python examples/layernorm.py

check: export CKGEN_TEST_CACHE ?= $(VENV)/test-cache
check: SELECTION = $(QUICK:%=tests/%) --ignore tests/catalog/test_shipped.py
test-full: SELECTION = --full
test-full: micromamba
check test test-full: $(INSTALLED_FOR_TESTS)
	@$(BIN)/python -m compileall -q ckgen
	$(BIN)/ckgen doctor --fetch
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	PATH="$(abspath $(BIN)):$$PATH" pytest -n $(JOBS) --dist worksteal $(SELECTION) $(PYTEST_FLAGS)

clean:
	rm -rf $(VENV) build dist .hypothesis .mypy_cache .pytest_cache .ruff_cache
	find . -name __pycache__ -prune -exec rm -rf {} +

prerequisites:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 10))' 2>/dev/null || \
	  { echo "ckgen needs Python 3.10 or later, which $(PYTHON) is not; name one: make PYTHON=python3.12" >&2; exit 1; }
	@for name in $(if $(filter default,$(origin CXX)),c++ g++ clang++,$(firstword $(CXX))); do \
	  command -v $$name >/dev/null && exit; done; \
	  echo "ckgen needs a C++ compiler; install g++ or clang++, or set CXX" >&2; exit 1

micromamba:
	@command -v micromamba >/dev/null || \
	  { echo "make test-full installs clang and Python from conda-forge, and needs micromamba on PATH for that" >&2; exit 1; }

$(VENV)/bin/pip: | prerequisites
	$(PYTHON) -m venv $(VENV)

$(INSTALLED): pyproject.toml | $(VENV)/bin/pip
	$(INSTALL) --editable '.$(NVIDIA:%=[%])'
	@touch $@

# Most of PyTorch is never imported, so its bytecode is left to be written on first use.
# timm's models do without torchvision, which loads only beside the build of PyTorch that it was made for.
$(INSTALLED_FOR_TESTS): pyproject.toml | $(VENV)/bin/pip
	$(INSTALL) --no-compile $(TORCH) $(CMAKE) --editable '.[$(or $(NVIDIA),nvidia),plot,test,examples]'
	$(INSTALL) --no-compile --no-deps 'timm>=1,<2'
	@touch $@
