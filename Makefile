# Each target sets up what it needs in $(VENV), at the versions in constraints.txt.

VENV ?= .venv
PYTHON ?= $(shell for python in python3 python3.12 python3.11; do \
	$$python -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null \
	&& echo $$python && break; done)
BIN := $(VENV)/bin

.PHONY: demo test test-second-tier lint lock

demo: $(VENV)/.has-demo
	$(BIN)/python -m ula_jax.main --config=configs/demo.py

test: $(VENV)/.has-dev
	$(BIN)/python -m pytest -n logical --maxprocesses 4 --dist worksteal

test-second-tier: $(VENV)/.has-dev $(VENV)/.has-peers
	$(BIN)/python -m pytest -m slow -n 2 --dist worksteal
	$(BIN)/python -m pytest -m second_tier -n 2 --dist worksteal

lint: $(VENV)/.has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# Needs uv. Existing versions stay; delete constraints.txt first to take the newest.
lock:
	uv pip compile pyproject.toml --extra dev --extra peers --universal --python-version 3.11 \
		--no-annotate --custom-compile-command "make lock" --quiet --output-file constraints.txt

$(BIN)/pip:
	@test -n "$(PYTHON)" || { echo "Python 3.11 or 3.12 is needed: make PYTHON=/path/to/it"; exit 2; }
	$(PYTHON) -m venv $(VENV)

$(VENV)/.has-%: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing the packages, which takes a minute or two."
	$(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt -e ".[$*]"
	@touch $@
