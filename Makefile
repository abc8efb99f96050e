# Every target makes the environment it needs. Only Python 3.11+ and make must be installed.
PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
UV := $(BIN)/uv
UV_VERSION := 0.14.0
INSTALL := $(UV) pip install --quiet --compile-bytecode --python $(BIN)/python
COMPILE := $(UV) pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate

.PHONY: install demo dev test lint bench lock clean

install: $(VENV)/.installed

demo: $(VENV)/.installed
	@$(BIN)/bqp demo demo

dev: $(VENV)/.installed
	@test -f demo/platform.yaml || $(BIN)/bqp demo demo
	@$(BIN)/bqp -C demo dev

test: $(VENV)/.installed-dev
	$(BIN)/pytest --numprocesses 2 $(ARGS)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.installed-bench
	$(BIN)/python -m benchmarks $(ARGS)

# Rewrites the lock files from pyproject.toml. ARGS=--upgrade moves the pins.
lock: $(UV)
	$(COMPILE) $(ARGS) pyproject.toml -o requirements/base.txt
	$(COMPILE) $(ARGS) -c requirements/base.txt --group dev -o requirements/dev.txt
	$(COMPILE) $(ARGS) -c requirements/base.txt --group bench -o requirements/bench.txt

clean:
	rm -rf $(VENV) demo

$(UV):
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or newer is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet uv==$(UV_VERSION)

$(VENV)/.installed: pyproject.toml requirements/base.txt | $(UV)
	$(INSTALL) -r requirements/base.txt -e .
	@$(BIN)/python -m compileall -q bq_platform
	@touch $@

$(VENV)/.installed-%: requirements/%.txt $(VENV)/.installed
	$(INSTALL) -r $<
	@touch $@
