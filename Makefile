PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: demo test lint browser kserve schema

demo: .venv/.product
	$(BIN)/brinell demo --out runs/demo

test: lint browser kserve
	OMP_NUM_THREADS=1 $(BIN)/pytest -q --numprocesses auto --maxprocesses 4 --dist loadfile

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

browser: .venv/.dev
	sh tests/install-browser.sh $(BIN)

kserve: .venv/.kserve

schema: .venv/.product
	$(BIN)/python -c "import json; from brinell.analysis.summary import Summary; \
		print(json.dumps(Summary.model_json_schema(mode='serialization'), indent=1))" > docs/summary.schema.json

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.product: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) --editable .
	touch $@

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) --editable '.[dev]'
	touch $@ .venv/.product

# A real model server for the tests, in an environment of its own.
.venv/.kserve: tests/kserve-requirements.txt | $(BIN)/python
	$(BIN)/python -m venv --without-pip .venv/kserve
	$(BIN)/python -m pip --python .venv/kserve/bin/python install --quiet --no-compile --requirement $<
	touch $@
