PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
# The reference for the tests of --profile. It asks for an older Pillow than rulesight does, but runs with ours.
CP_MEASURE := cp_measure centrosome mahotas deprecation

.PHONY: install demo test lint manual benchmark

install: $(INSTALLED)

$(BIN)/python:
	$(PYTHON) -m venv .venv

$(INSTALLED): pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --disable-pip-version-check --constraint constraints.txt --editable ".[dev]"
	$(BIN)/python -m pip install --disable-pip-version-check --constraint constraints.txt --no-deps $(CP_MEASURE)
	touch $@

$(BIN)/rulesight: | $(BIN)/python
	$(BIN)/python -m pip install --disable-pip-version-check --constraint constraints.txt --editable .

demo: $(BIN)/rulesight
	$(BIN)/rulesight demo

test: install
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

manual: install
	$(BIN)/mkdocs build

benchmark: install
	for name in find disturbances segment teaching knowledge trust speed report measure assays doses tracks fewshot enhance locate forecast; do $(BIN)/python benchmarks/$$name.py || exit; done
