PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt
PYTEST := $(BIN)/pytest --numprocesses logical --maxprocesses 4 --dist worksteal

.PHONY: demo test test-slow test-install lint bench docs

demo: .venv/has-qcade
	$(BIN)/qcade train CartPole-v1 --stop-at 475 --out runs/demo --overwrite
	$(BIN)/qcade eval runs/demo

test: lint
	$(PYTEST) -m "not slow"

test-slow: .venv/has-dev
	$(PYTEST) -m slow

test-install:
	$(PYTHON) .ci/check_install.py

lint: .venv/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# ONLY="races pong" runs some of them; docs/performance.md lists the names.
bench: .venv/has-bench .venv/tianshou/ready .venv/d3rlpy/ready
	$(BIN)/python -m benchmarks $(ONLY)

docs: .venv/has-qcade
	$(BIN)/python -m qcade.config.reference > docs/settings.md
	$(BIN)/python docs/make_api.py > docs/api.md

# PyTorch goes first, so that nothing else chooses its version.
.venv/has-qcade: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(PIP) torch
	$(PIP) --editable .
	touch $@

.venv/has-%: .venv/has-qcade
	$(PIP) --editable ".[$*]"
	touch $@

# Its pins conflict with ours, so it gets an environment of its own, with the same games.
.venv/tianshou/ready: constraints.txt
	$(PYTHON) -m venv $(@D)
	grep -E '^(torch|gymnasium|ale-py|tianshou)==' constraints.txt > $(@D)/pins.txt
	$(@D)/bin/pip install --quiet --requirement $(@D)/pins.txt "gymnasium[box2d]" \
		opencv-python-headless
	touch $@

.venv/d3rlpy/ready: constraints.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet $$(grep '^torch==' constraints.txt) d3rlpy==2.8.1
	touch $@
