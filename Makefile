PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# Containers often set this, and then every process that a test starts compiles the package again.
unexport PYTHONDONTWRITEBYTECODE
# The tests run in two processes, so BLAS threads would only compete with each other.
PYTEST := OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -q -n 2

.PHONY: demo test lint test-slow test-corpus test-packaging test-pytorch fuzz bench

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

demo: $(VENV)/installed
	$(BIN)/npuc compile -c configs/digits.yaml

# mypy can crash on a stale cache, so it gets none.
lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --cache-dir=/dev/null
	$(BIN)/lint-imports

test: lint
	$(PYTEST)

test-slow: $(VENV)/installed
	$(PYTEST) -m slow

test-corpus: $(VENV)/installed
	$(PYTEST) -m corpus

test-packaging: $(VENV)/installed
	$(PYTEST) -m packaging --dist loadfile

# PyTorch is no dependency of npuc, so it gets an environment of its own.
TORCH_VENV ?= .venv-pytorch
$(TORCH_VENV)/installed:
	$(PYTHON) -m venv $(TORCH_VENV)
	$(TORCH_VENV)/bin/pip install --quiet torch==2.13.0 torchao onnxscript
	touch $@

test-pytorch: $(VENV)/installed $(TORCH_VENV)/installed
	NPUC_TORCH_PYTHON=$(abspath $(TORCH_VENV))/bin/python $(BIN)/pytest -q -m pytorch

SEEDS ?= 0:1000
fuzz: $(VENV)/installed
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m tests.fuzz --seeds $(SEEDS)
	NPUC_FUZZ=1000000 $(BIN)/pytest -q tests/runtime/test_loader.py

bench: $(VENV)/installed
	$(BIN)/pip install --quiet --editable '.[benchmarks]'
	$(BIN)/python -m benchmarks
