PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
PIP ?= $(BIN)/python -m pip
# Each worker holds a TensorFlow of its own, so a small board may need WORKERS=1.
WORKERS ?= auto
# The workers use all the cores, so BLAS's own threads would only spin.
PYTEST = OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses $(WORKERS) --maxprocesses 4 --dist worksteal --durations 15

.PHONY: setup test test-all lint demo kills

setup: $(VENV)/.installed

$(VENV)/.installed: setup.cfg
	$(PYTHON) -m venv $(VENV)
	$(PIP) install --quiet --editable ".[demo,flower,test,dev]"
	touch $@

test: setup
	$(PYTEST) -m "not slow" $(TESTS)

test-all: setup
	$(PYTEST) $(TESTS)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

demo: setup
	$(BIN)/python -m benchmarks.demo

kills: setup
	ELASTIC_KERAS_TEST_KILLS=100 $(BIN)/python -m pytest -s tests/session/test_kills.py
