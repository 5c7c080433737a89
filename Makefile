PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --no-compile --constraint constraints.txt

.PHONY: train test check setup players protos docs

train: .venv/installed
	$(BIN)/volley train reacher

test: setup
	$(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

check: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Everything that needs a network, so that the tests can run without one.
setup: .venv/installed-dev players

players:
	$(PYTHON) tests/players/prepare.py

protos: .venv/installed-dev
	$(BIN)/python -m grpc_tools.protoc -I protos --python_out=protos/generated --pyi_out=protos/generated \
		$(notdir $(wildcard protos/*.proto))

docs: .venv/installed
	$(BIN)/python docs/write_settings.py

.venv/installed: setup.cfg constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) --editable .
	touch $@

.venv/installed-dev: setup.cfg constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) --editable '.[dev]'
	touch $@ .venv/installed
