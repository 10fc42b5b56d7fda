PYTHON ?= python3
BIN := .venv/bin
SPACE := $() $()

# Some images set this. Each of pytest's workers would then compile every test and every plugin again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo setup test-quick test test-slow test-postgres test-fallback test-packaging test-agents test-console test-real-model lint check-generated bench bench-postgres chaos soak fuzz release-data stubs console dist

demo: .venv/.runtime
	@$(BIN)/python examples/demo.py

# Everything is built before the tests start, since they run in parallel and would all build at once.
# A sandboxed agent cannot save bytecode, so it would compile the SDK at every start.
setup: .venv/.dev
	@$(BIN)/python -m compileall -q common proto journal daemon clients/python clients/ctl
	@scripts/fetch-tools
	@scripts/each-sdk setup
	@if command -v npm >/dev/null; then $(MAKE) -s tests/frameworks/node_modules/.installed; fi
	@if command -v javac >/dev/null && command -v mvn >/dev/null; then examples/bare/java/build; fi

# The tests spend part of their time waiting for processes, so the default of four workers suits two cores.
# Each takes a stretch of neighbouring tests, which share their fixtures, and then helps the others to finish.
PYTEST := $(BIN)/pytest -q -n $(or $(JOBS),4) --dist worksteal
USUAL := -m 'not (slow or packaging or real_model or real_agents or console or postgres)'

test-quick: setup
	$(PYTEST) $(USUAL) --quick

test: setup
	$(PYTEST) $(USUAL)

test-slow: setup
	$(PYTEST) -m 'slow and not postgres'

# With `--store postgres`, any test gives its daemon a database.
test-postgres: setup
	SIMULATION_SEEDS=1 $(PYTEST) -m postgres
	$(PYTEST) --store postgres -m 'not slow' tests/conformance

# Without bubblewrap the daemon falls back to Landlock. These tests cover launching and killing under it.
LAUNCHING := tests/daemon/launching tests/daemon/commands tests/daemon/api/test_gateway.py tests/conformance/test_mixed.py \
	$(addprefix tests/daemon/runs/test_,cancelling.py leases.py resume_after_kill.py)
# A test that chooses its own sandbox, or none, would only do again what it has done in the targets above.
OWN_CHOICE := needs_bwrap or bubblewrap or landlock or unsandboxed

test-fallback: setup
	scripts/without bwrap -- $(PYTEST) -k 'not ($(OWN_CHOICE))' $(LAUNCHING)

test-packaging: .venv/.dev
	$(BIN)/pytest -q -m packaging tests/distribution

# These tests spend their time in the agents' own start-up, so there is one worker for each core.
test-agents: .venv/.dev
	scripts/install-agents $(AGENTS)
	$(BIN)/pytest -q -n $(or $(JOBS),2) --dist loadgroup -m real_agents -k '$(subst $(SPACE), or ,$(AGENTS))' tests/real_agents

# One browser and one daemon serve all of these tests, which see the console as `make console` last built it.
test-console: .venv/.dev console/node_modules/.installed
	$(BIN)/pytest -q -m console tests/console

test-real-model: .venv/.dev
	$(BIN)/pytest -q -m real_model

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	MYPYPATH=clients/ctl/chidorictl/scaffold/templates/python $(BIN)/mypy -m agent -m shop -m test_agent
	$(BIN)/lint-imports
	$(BIN)/buf lint
	$(BIN)/buf format --diff --exit-code
	scripts/each-sdk lint
	if command -v npm >/dev/null; then $(MAKE) -s console/node_modules/.installed && npm run --prefix console -s lint; fi

# proto/released.binpb is the protocol as last released. docs/development.md says when to renew it.
check-generated: stubs console
	@scripts/require-committed stubs proto clients/typescript/src/gen clients/go/chidoriv1 "*/capture-rules.mjs" \
		package.json "clients/typescript/package*.json" clients/go/release.go
	@scripts/require-committed console console/src/api/schema.d.ts common/chidori_common/console/assets
	$(BIN)/buf breaking --against proto/released.binpb

bench: .venv/.dev
	missed=0; for each in compare ceiling step_profile scale lists polling bystander waiting streams upgrade gateway files conversation due_at_once run_view; do $(BIN)/python benchmarks/$$each.py || missed=1; done; \
	$(MAKE) -s bench-postgres || missed=1; \
	scripts/install-agents claude-code && PYTHONPATH=tests $(BIN)/python benchmarks/real_agent.py || missed=1; exit $$missed

bench-postgres: .venv/.dev
	missed=0; for each in on_postgres failover; do PYTHONPATH=tests $(BIN)/python benchmarks/$$each.py || missed=1; done; exit $$missed

chaos: .venv/.dev
	PYTHONPATH=tests $(BIN)/python -m chaos --faults $(or $(FAULTS),1000) --batch $(or $(BATCH),500) \
		--seed $(or $(SEED),1) --store $(or $(STORE),lmdb)

soak: .venv/.dev
	PYTHONPATH=tests $(BIN)/python -m soak --minutes $(or $(MINUTES),30)

fuzz: .venv/.dev
	FUZZ_SCALE=$(or $(SCALE),20) FUZZ_SEED=$(or $(SEED),1) $(BIN)/pytest -q --timeout 0 tests/fuzz tests/daemon/api/http/test_schema.py

release-data: .venv/.dev
	PYTHONPATH=tests $(BIN)/python -m released.keep
	$(BIN)/buf build --exclude-source-info -o proto/released.binpb

dist: console
	rm -rf dist
	$(BIN)/python scripts/build-dist dist

stubs: .venv/.dev
	scripts/generate-stubs

console: .venv/.dev console/node_modules/.installed
	console/scripts/generate-types
	npm run --prefix console --silent build

%/node_modules/.installed: %/package-lock.json
	npm ci --prefix $* --ignore-scripts --no-audit --no-fund --loglevel=error
	@touch $@

$(BIN)/python:
	scripts/create-venv $(PYTHON)

.venv/.runtime: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable .
	@touch $@

.venv/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[dev]'
	@touch $@ .venv/.runtime
