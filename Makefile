PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: demo test lint install leaderboard benchmarks

demo: $(INSTALLED)
	$(BIN)/python examples/digits.py

test: lint
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses=logical --maxprocesses=4 --dist=loadgroup

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

leaderboard: $(INSTALLED)
	$(BIN)/python -m bench.reports.front_page

benchmarks: $(INSTALLED)
	$(BIN)/pip install -e '.[benchmarks]'
	for name in training augmentation scaling commands tables audit; do \
		$(BIN)/python benchmarks/$$name.py || exit; \
	done

install: $(INSTALLED)

$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -e '.[dev]'
	touch $@
