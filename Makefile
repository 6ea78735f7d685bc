PYTHON ?= python3
BIN := .venv/bin

.PHONY: test lint demo

test: .venv/dev
	$(BIN)/pytest -q -n auto --maxprocesses 4

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

demo: .venv/user
	$(BIN)/python studies/bm_vs_rbm.py --quick --out results

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/user: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e .
	touch $@

.venv/dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e ".[dev]"
	touch $@
