PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo lint test test-cluster

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/raysearch tune search_spaces/adagan.yml

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# The real Ray studies run last and alone: they need both cores.
test: lint
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile --ignore tests/real_ray
	$(BIN)/pytest tests/real_ray

test-cluster: install
	$(BIN)/pytest -m cluster
