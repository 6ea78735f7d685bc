# The newest Python that h5py has wheels for.
PYTHON ?= python$(shell cat .python-version)
NEWEST_PYTHON ?= python3.15
BIN := .venv/bin
TESTS ?= tests

.PHONY: test test-newest test-install lint demo dist

test: .venv/dev
	$(BIN)/pytest -q -n auto --maxprocesses 4 $(TESTS)

# Where h5py has no wheel for that Python, pip builds it, which needs the HDF5 headers (see HDF5_DIR in its docs).
test-newest:
	$(NEWEST_PYTHON) -m venv --clear .venv-newest
	.venv-newest/bin/pip install -q -e ".[dev]"
	.venv-newest/bin/pytest -q -n auto --maxprocesses 4 $(TESTS)

# The wheel, and then the last commit by its git URL, each in a new environment outside the checkout.
test-install: dist
	tests/check_install.sh $(PYTHON) $(CURDIR)/dist/*.whl
	tests/check_install.sh $(PYTHON) git+file://$(CURDIR)@$$(git rev-parse HEAD)

dist: .venv/dev
	rm -rf dist
	$(BIN)/python -m build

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
