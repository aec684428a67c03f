PYTHON ?= python3
BIN := .venv/bin

.PHONY: install install-dev demo lint test test-slow

install: .venv/.installed

install-dev: .venv/.installed-dev

demo: install
	$(BIN)/python launch.py --config configs/quickstart.py

lint: install-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: lint
	$(BIN)/pytest -m "not slow" -n 2

test-slow: install-dev
	$(BIN)/pytest -m slow -n 2

.venv/.installed: pyproject.toml requirements.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and \
		"jaxuda needs Python 3.11 or later. Name one, as in: make PYTHON=python3.12")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	touch $@

# Apart from `install`, so that the demo does not wait for PyTorch.
.venv/.installed-dev: .venv/.installed
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@
