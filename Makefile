PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install -q --disable-pip-version-check

# Tests and benchmarks must never find a real AWS account.
OFFLINE := AWS_ACCESS_KEY_ID=testing AWS_SECRET_ACCESS_KEY=testing AWS_DEFAULT_REGION=us-east-1 AWS_EC2_METADATA_DISABLED=true

STACK ?= slotwise
SLOTS ?= 1000000

# One more than there are cores, since many tests wait for a process or the disk.
WORKERS ?= $(shell expr $$(getconf _NPROCESSORS_ONLN) + 1)

.PHONY: run test lint soak bench package deploy

run: .venv/.run
	$(BIN)/slotwise serve $(ARGS)

test: .venv/.dev
	$(OFFLINE) $(BIN)/pytest -q -n $(WORKERS) $(ARGS)

lint: .venv/.dev node_modules/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	node_modules/.bin/biome ci --error-on-warnings
	$(BIN)/python tools/check_javascript_types.py

soak: .venv/.dev
	$(OFFLINE) $(BIN)/python -m tests.simulation $(SLOTS)
	$(OFFLINE) SOAK=1 $(BIN)/pytest -q -rP --show-capture=stdout tests/processes/test_crash_recovery.py tests/processes/test_schemathesis.py

bench: .venv/.bench
	$(OFFLINE) $(BIN)/python -m bench $(ARGS)

package: .venv/.run
	$(BIN)/python -m infra package

deploy: .venv/.run
	$(BIN)/python -m infra deploy $(STACK) $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.run: pyproject.toml requirements.txt | $(BIN)/python
	$(INSTALL) -c requirements.txt -e .
	touch $@

.venv/.dev: pyproject.toml requirements.txt | $(BIN)/python
	$(INSTALL) -c requirements.txt -e '.[dev]'
	touch $@ .venv/.run

.venv/.bench: .venv/.dev
	$(INSTALL) -c requirements.txt -e '.[dev,bench]'
	touch $@

# Only `make lint` needs Node.js. package.json pins exact versions, so there is no lock file.
node_modules/.installed: package.json
	npm install --no-package-lock --no-audit --no-fund --ignore-scripts --loglevel=error
	touch $@
