PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo setup test test-fallback test-packaging test-real-model lint bench chaos fuzz release-data stubs

demo: .venv/.runtime
	@$(BIN)/python examples/demo.py

# Before the tests, which run in parallel and would all build at once.
setup: .venv/.dev
	@scripts/fetch-tools
	@scripts/each-sdk setup
	@if command -v npm >/dev/null; then $(MAKE) -s tests/frameworks/node_modules/.installed; fi
	@if command -v javac >/dev/null && command -v mvn >/dev/null; then examples/bare/java/build; fi

test: setup
	$(BIN)/pytest -q -n 4

# Most tests turn the sandbox off. These are the files that turn it on.
SANDBOXED = $(shell grep -rlE --include='test_*.py' 'with_real_defaults|CHIDORI_ISOLATE|--isolate|--untrusted' tests)

test-fallback: setup
	scripts/without bwrap -- $(BIN)/pytest -q -n 4 -k 'not needs_bwrap' $(SANDBOXED)

test-packaging: .venv/.dev
	$(BIN)/pytest -q -m packaging

test-real-model: .venv/.dev
	$(BIN)/pytest -q -m real_model

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/buf lint
	$(BIN)/buf format --diff --exit-code
	scripts/each-sdk lint

bench: .venv/.runtime
	missed=0; for each in compare step_profile scale bystander waiting gateway; do $(BIN)/python benchmarks/$$each.py || missed=1; done; exit $$missed

chaos: .venv/.dev
	PYTHONPATH=tests $(BIN)/python -m chaos --faults $(or $(FAULTS),1000) --seed $(or $(SEED),1)

fuzz: .venv/.dev
	FUZZ_SCALE=$(or $(SCALE),20) FUZZ_SEED=$(or $(SEED),1) $(BIN)/pytest -q --timeout 0 tests/fuzz

release-data: .venv/.dev
	PYTHONPATH=tests $(BIN)/python -m released.keep
	$(BIN)/buf build --exclude-source-info -o proto/released.binpb

stubs: .venv/.dev
	scripts/generate-stubs

tests/frameworks/node_modules/.installed: tests/frameworks/package-lock.json
	npm ci --prefix tests/frameworks --ignore-scripts --no-audit --no-fund --loglevel=error
	@touch $@

$(BIN)/python:
	scripts/create-venv $(PYTHON)

.venv/.runtime: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable .
	@touch $@

.venv/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[dev]'
	@touch $@ .venv/.runtime
