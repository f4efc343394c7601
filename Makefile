PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test

demo: .venv/installed
	$(BIN)/graphgym-ext grid --config configs/demo/graphs.yaml --grid configs/grids/demo_graphs.txt --repeat 5
	$(BIN)/graphgym-ext grid --config configs/demo/nodes.yaml --grid configs/grids/demo_nodes.txt --repeat 5

test: .venv/dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -n 2
	$(BIN)/pytest -q -n auto --maxprocesses 4 --dist worksteal

.venv/installed: pyproject.toml setup.py
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -e .
	touch $@

.venv/dev-installed: .venv/installed
	$(BIN)/pip install -q -e ".[dev]"
	touch $@
