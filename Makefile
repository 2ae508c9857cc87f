# Needs only Python 3.14. Each target installs what it uses into .venv.
# Pass options with ARGS, as in: make run ARGS="--port 9000 --workers 2"

PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable
PYTEST := $(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder

.PHONY: run test test-cuda test-install lint chaos stress bench bench-serving bench-wide bench-quality constraints

run: .venv/has-onnx
	exec $(BIN)/epochal serve $(ARGS)

# The tests start hundreds of processes, which need not each compile the source.
test: .venv/has-dev
	$(BIN)/python -m compileall -q app epochal gpu_engine migrations workers
	$(PYTEST) -m "not install and not cuda" $(ARGS)

# On a GPU if the `cuda` extra finds one. If not, g++ builds the kernels for an emulator.
test-cuda: .venv/has-dev .venv/has-nvrtc
	$(PYTEST) -m cuda --dist load $(ARGS)

# The README's commands, a wheel, a git URL and others' clients, each in a new environment.
test-install: .venv/has-dev
	$(PYTEST) -m install $(ARGS)

lint: .venv/has-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

chaos: .venv/has-dev
	$(BIN)/python -m benchmarks.chaos $(ARGS)

stress: .venv/has-dev
	$(BIN)/python -m benchmarks.stress $(ARGS)

bench-serving: .venv/has-dev .venv/has-peers
	$(BIN)/python -m benchmarks.serving $(ARGS)

bench-wide: .venv/has-dev .venv/has-peers
	$(BIN)/python -m benchmarks.wide $(ARGS)

bench: .venv/has-dev .venv/has-peers
	$(BIN)/python -m benchmarks.training $(ARGS)

bench-quality: .venv/has-dev
	$(BIN)/python -m benchmarks.quality $(ARGS)

# Pins the newest versions that pyproject.toml allows.
constraints:
	$(PYTHON) -m venv --clear build/constraints
	build/constraints/bin/python -m pip install --quiet --editable ".[dev]"
	build/constraints/bin/python -m pip freeze --exclude-editable > constraints.txt

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 14) or sys.exit("Epochal needs Python 3.14. Name one, as in: make run PYTHON=python3.14")'
	$(PYTHON) -m venv .venv

.venv/has-%: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) ".[$*]"
	@touch $@
