PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
SEEDS ?= 1000
JOBS ?= 2
MINUTES ?= 30
QUICK := tests/core tests/state tests/simulation tests/mutations tests/formats/test_files.py

export AWS_EC2_METADATA_DISABLED := true
# Or each of the tests' processes would compile every library again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo quick test check soak simulate mutations chaos fuzz bench

demo: $(VENV)/.package
	$(BIN)/python -m examples.demo

# No server, and none of the tests that must sit through a timeout.
quick: check
	$(BIN)/pytest -n 2 -m "not slow" $(QUICK)

# Three processes, since most tests wait on a server more than they compute.
test: check
	$(BIN)/pytest -n 3 --dist loadgroup --no-loadscope-reorder

check: $(VENV)/.tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The chaos run comes alone: beside other tests, a broker takes over a minute to start again.
soak: $(VENV)/.tools
	SOAK=1 $(BIN)/pytest -n 3 --dist loadgroup --no-loadscope-reorder --timeout 1800 --ignore tests/chaos
	SOAK=1 $(BIN)/pytest tests/chaos

simulate: $(VENV)/.tools
	$(BIN)/python -m tests.simulation $(if $(SEED),--seed $(SEED),--seeds $(SEEDS) --jobs $(JOBS))

mutations: $(VENV)/.tools
	$(BIN)/python -m tests.mutations --jobs $(JOBS)

chaos: $(VENV)/.tools
	$(BIN)/python -m tests.chaos --minutes $(MINUTES)

fuzz: $(VENV)/.tools
	$(BIN)/python -m tests.fuzz

bench: $(VENV)/.tools
	$(BIN)/python -m benchmarks
	for part in state rescale event_time timers joins nexmark kinesis files map_batch ray coordinator parquet distant_brokers; do \
		$(BIN)/python -m benchmarks.$$part || exit; \
	done

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Streamlet needs Python 3.11 or later: run make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.package: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-compile --editable .
	touch $@

$(VENV)/.tools: pyproject.toml requirements-dev.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-compile --requirement requirements-dev.txt
	touch $@ $(VENV)/.package
