PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
# Each worker holds a TensorFlow of its own, so a small board may need WORKERS=1.
WORKERS ?= auto
PYTEST = $(BIN)/python -m pytest --numprocesses $(WORKERS) --maxprocesses 4 --dist worksteal

.PHONY: setup test test-all lint demo kills

setup: $(VENV)/.installed

$(VENV)/.installed: setup.cfg
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable ".[demo,flower,test,dev]"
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
