PYTHON ?= python3.14
BIN := .venv/bin
PACKAGES := --quiet --constraint constraints.txt --editable ".[dev]"
export UV_COMPILE_BYTECODE ?= true

.PHONY: install demo test lint

install: .venv/installed

# uv downloads and unpacks in parallel. pip takes over where only it is set up to reach an index.
.venv/installed: pyproject.toml constraints.txt
	@echo "Installing into .venv. The first time, this takes a few minutes."
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt uv
	$(BIN)/uv pip install --python $(BIN)/python $(PACKAGES) || $(BIN)/python -m pip install $(PACKAGES)
	touch $@

demo: install
	$(BIN)/evalgen demo .
	@echo "Run 'source .venv/bin/activate' first, to put evalgen on the path."

test: install
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses 3 --dist loadfile --no-loadscope-reorder

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
