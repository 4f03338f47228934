PYTHON ?= python$(shell cat .python-version)
DATA ?= synthetic
BIN := .venv/bin
INSTALLED := .venv/.installed

export ORT_DISABLE_TELEMETRY := 1

.PHONY: install demo test test-long chaos lint

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt .python-version
	$(PYTHON) -m venv --clear .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[coordinator,data,ray,tflite,dev]"
	touch $@

demo: install
	$(BIN)/sparsefleet simulate --data "$(DATA)" --out "runs/demo-$$(date +%Y%m%d-%H%M%S)"

# One process more than two cores, since many tests wait for a time limit.
test: install
	$(BIN)/pytest --numprocesses 3 --dist worksteal -m "not long"

test-long: install
	$(BIN)/pytest -s -m long

chaos: install
	$(BIN)/pytest -s -m long tests/faults/test_chaos.py

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
