# Every target sets up .venv by itself, and rebuilds the engine when the C has changed.
PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip --quiet --disable-pip-version-check
NATIVE := $(shell find native mrc_stack/include -name '*.[ch]' 2>/dev/null)

.PHONY: demo test lint format install clean

demo: install
	@$(BIN)/mrc demo

test: .venv/has-test install
	$(BIN)/pytest -q -n auto --maxprocesses 4 $(ARGS)

install: .venv/has-engine

.venv/has-package: pyproject.toml
	@echo "Setting up .venv"
	@test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	@$(PIP) install 'setuptools>=77' -e .
	@touch $@ .venv/has-engine

.venv/has-engine: $(NATIVE) setup_native.py | .venv/has-package
	@if [ -z "$$(find $^ -newer $@)" ]; then exit 0; fi; \
	echo "Building the engine"; $(BIN)/python setup.py --quiet build_ext --inplace --force
	@touch $@

.venv/has-test .venv/has-lint: .venv/has-%: .venv/has-package
	@$(PIP) install -e '.[$*]'
	@touch $@

clean:
	rm -rf .venv build *.egg-info mrc_stack/_native*.so
