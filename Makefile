PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.dev
CLIENTS := .venv/clients
PEER := .venv/peer
NPM_INSTALL := npm install --no-save --no-package-lock --no-audit --no-fund --ignore-scripts

.PHONY: run test test-slow lint bench chaos simulate fuzz loadtests manifests constraints

run: .venv/.run  ## The course system: the gateway and two services
	@$(BIN)/eats up $(ARGS)

# Tests start many processes. Compiling first keeps that quick even where PYTHONDONTWRITEBYTECODE is set. They also
# wait for those much of the time, so three workers suit even two cores.
test: MARKED := not slow
test-slow: MARKED := slow
test test-slow: $(READY) $(CLIENTS)/.python $(if $(shell command -v npm),$(CLIENTS)/.node)
	$(BIN)/python -m compileall -q gateway services
	PATH="$(CURDIR)/$(CLIENTS)/path:$$PATH" $(BIN)/pytest -n 3 -m '$(MARKED)' $(ARGS)

lint: $(READY)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(READY) $(PEER)/.node  ## Needs two cores, Node, nginx with njs, caddy and wrk
	NODE_PATH="$(CURDIR)/$(PEER)/node_modules" $(BIN)/python -m loadtests.bench $(ARGS)

loadtests: $(READY)
	$(BIN)/python -m loadtests $(ARGS)

chaos: $(READY)  ## Ten minutes. Needs redis-server
	$(BIN)/python -m loadtests.chaos $(ARGS)

manifests: $(READY)  ## Validates deploy/. Needs etcd, kube-apiserver and kubectl
	$(BIN)/python -m tools.manifests $(ARGS)

simulate: $(READY)  ## Writes under seeded faults. ARGS="FIRST END" picks the seeds, and ARGS=SEED replays one
	$(BIN)/python -m tests.features.writes.simulation $(or $(ARGS),0 20000)

fuzz: $(READY)  ## Three minutes for each target
	$(BIN)/pip install --quiet atheris
	for target in templates patterns configuration importer responses requests exchanges; do \
		$(BIN)/python -m loadtests.fuzz $$target $(ARGS) || exit; done

# Pins the newest versions that pyproject.toml allows. httpbin wants another greenlet on each Python, so that stays free.
constraints:
	$(PYTHON) -m venv --clear .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	$(BIN)/pip freeze --exclude-editable --exclude greenlet > constraints.txt

.venv/.run: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: set PYTHON")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	@touch $@

$(READY): .venv/.run
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	@touch $@

# The client generators that tests run on the published OpenAPI document. The Python one has a venv of its own, since
# it needs older versions of httpx and typer.
$(CLIENTS)/.python: Makefile | $(READY)
	$(PYTHON) -m venv $(CLIENTS)/python
	$(CLIENTS)/python/bin/pip install --quiet openapi-python-client==0.29.1
	mkdir -p $(CLIENTS)/path && ln -sf ../python/bin/openapi-python-client $(CLIENTS)/path
	@touch $@

# Also the OpenID provider that a browser logs in at.
$(CLIENTS)/.node: Makefile | $(READY)
	$(NPM_INSTALL) --prefix $(CLIENTS) openapi-typescript@7.13.0 typescript@5.9.3 oidc-provider@9.16.1
	mkdir -p $(CLIENTS)/path && ln -sf ../node_modules/.bin/openapi-typescript ../node_modules/.bin/tsc $(CLIENTS)/path
	@touch $@

# The backend that the benchmark compares with.
$(PEER)/.node: Makefile | $(READY)
	$(NPM_INSTALL) --prefix $(PEER) fastify@5.12.10 undici@7.30.5 fast-jwt@6.3.8
	@touch $@
