# Each target sets up what it needs, in .venv and .tools. `conformance` and `bench` need npm.

PYTHON ?= python3
VENV ?= .venv
JOBS ?= auto
BIN := $(VENV)/$(if $(filter Windows_NT,$(OS)),Scripts,bin)
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check
NODE_TOOLS := node@22 @modelcontextprotocol/conformance@0.2.0-alpha.12 \
	@modelcontextprotocol/inspector@2.12 @modelcontextprotocol/server@2.6 zod@4
APP_TOOLS := @modelcontextprotocol/ext-apps@2.2.0 @modelcontextprotocol/client@2.6 esbuild@0.28 zod@4
UPSTREAMS := @modelcontextprotocol/server-filesystem@2026.8.31 \
	@modelcontextprotocol/server-everything@2026.8.31
PROFILED := @modelcontextprotocol/server-memory@2026.8.31 \
	@modelcontextprotocol/server-github@2025.4.8 @modelcontextprotocol/server-postgres@0.6.2 \
	@playwright/mcp@0.0.86 mcp-server-commands@0.5.0
CEL_SPEC_COMMIT := b8622f1b5c07e99e8171b0f3cff91cd7e41c8f19

# Tests start many processes, and each would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

HOSTS ?= codex claude gemini
PACKAGE_codex := @openai/codex@0.177.3
PACKAGE_claude := @anthropic-ai/claude-code@2.1.358
PACKAGE_gemini := @google/gemini-cli@0.72.0

.PHONY: demo demo-inbox docs test test-apps test-cel test-console test-faults test-package test-gateway test-gitea test-hosts test-inbox test-inbox-firefox test-login test-wine test-migration lint check-examples bench conformance constraints

demo: $(VENV)/ready-demo
	@$(BIN)/python examples/demo.py

demo-inbox: $(VENV)/ready-demo
	@$(BIN)/python examples/orders/with_inbox.py

# These are slow, so `make test` leaves them to the two targets after it.
FAULT_TESTS := tests/replicas tests/store/test_trouble.py tests/tasks/test_fencing.py \
	tests/tasks/test_survival.py tests/writes/test_any_order.py tests/writes/test_processes.py
PACKAGE_TESTS := tests/test_guides.py tests/test_team_guide.py tests/test_packaging.py tests/tools/test_typing.py

test: $(VENV)/ready-test .tools/sdk1/mcp/types.py
	$(BIN)/python -m pytest -n $(JOBS) $(addprefix --ignore=,$(FAULT_TESTS) $(PACKAGE_TESTS)) $(ARGS)

# Processes are killed and frozen, and databases fail. Needs PostgreSQL, PgBouncer and nginx.
test-faults: $(VENV)/ready-test
	$(BIN)/python -m pytest -n $(JOBS) $(FAULT_TESTS) $(ARGS)

# The package as a user gets it: built, installed, read by a type checker, and used as the guides say.
test-package: $(VENV)/ready-test
	$(BIN)/python -m pytest -n $(JOBS) $(PACKAGE_TESTS) $(ARGS)

# Needs Chromium and npm.
test-apps: $(VENV)/ready-test .tools/apps/host.js .tools/axe/ready
	$(BIN)/python -m pytest tests/apps/official_bridge.py tests/apps/official_card.py $(ARGS)

# Conditions against the conformance cases of the CEL specification.
test-cel: $(VENV)/ready-test .tools/cel-spec/ready
	CEL_SPEC=.tools/cel-spec $(BIN)/python -m pytest tests/rules/test_cel_conformance.py $(ARGS)

# Needs Chromium and npm.
test-console: $(VENV)/ready-test .tools/axe/ready
	$(BIN)/python -m pytest -n $(JOBS) tests/console $(ARGS)

# Needs Chromium and npm.
test-inbox: $(VENV)/ready-test .tools/axe/ready
	$(BIN)/python -m pytest -n $(JOBS) tests/inbox $(ARGS)

test-inbox-firefox: $(VENV)/ready-test .tools/axe/ready .tools/playwright-firefox/ready
	INBOX_BROWSER=firefox-esr PYTHONPATH="$(CURDIR)/.tools/playwright-firefox" \
		$(BIN)/python -m pytest tests/inbox/test_inbox.py tests/inbox/test_local_page.py $(ARGS)

# Linux only. Published servers behind the gateway, and the conformance suite through it and
# against its client, with nothing but loopback.
test-gateway: $(VENV)/ready-test .tools/ready .tools/upstreams/ready .tools/profiles/ready
	PATH="$(CURDIR)/.tools/node_modules/.bin:$$PATH" unshare --map-root-user --net sh -ec ' \
		ip link set lo up; \
		$(BIN)/python -m pytest tests/gateway/published*.py tests/rules/published_paths.py; \
		$(BIN)/python tests/conformance/run.py --gateway; \
		$(BIN)/python tests/conformance/run_client.py'

# Linux only. The hosts run in a network namespace that has nothing but loopback.
test-hosts: $(VENV)/ready-test .tools/ready .tools/upstreams/ready $(HOSTS:%=.tools/hosts/%/ready)
	unshare --map-root-user --net sh -c 'ip link set lo up && exec "$$@"' - \
		$(BIN)/python -m pytest $(wildcard $(HOSTS:%=tests/hosts/test_%*.py)) $(ARGS)

# `Login` with a real provider and real clients. It needs Chromium, nginx and PostgreSQL.
test-login: $(VENV)/ready-test .tools/ready .tools/login/ready
	$(BIN)/python -m pytest tests/login/browser/real_clients.py tests/login/browser/second_person.py \
		tests/login/browser/own_accounts.py $(ARGS)

# Linux only, and it needs micromamba. Gitea too runs with nothing but loopback.
test-gitea: $(VENV)/ready-test .tools/gitea/bin/gitea
	unshare --map-root-user --net sh -c 'ip link set lo up && exec "$$@"' - \
		$(BIN)/python -m pytest tests/openapi/real_gitea.py $(ARGS)

# The stdio, write and command tests on Windows Python. tests/wine/install.sh says what it needs.
WINE_TESTS ?= tests/integration tests/protocol tests/writes tests/store tests/cli tests/http/test_hosting.py
# Its output goes through a pipe, because Python under Wine does not start with a file for it.
test-wine: SHELL := bash
test-wine: .tools/wine/ready
	set -o pipefail; \
	WINEPREFIX="$(CURDIR)/.tools/wine/prefix" WINEDEBUG=-all WINEDLLOVERRIDES="mscoree,mshtml=" \
		wine .tools/wine/python/python.exe -m pytest $(WINE_TESTS) $(ARGS) </dev/null 2>&1 | cat

lint: $(VENV)/ready-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy --platform win32 --cache-dir .mypy_cache/win32
	$(BIN)/lint-imports

# The manual as a site, in site/. A broken link fails the build.
docs: $(VENV)/ready-docs
	$(BIN)/zensical build --clean --strict

# The launch is not strict: on a busy machine a start can take over Codex's one second.
check-examples: $(VENV)/ready-test
	$(BIN)/mcptoolforge check --strict --no-launch --file examples/basic_mcp_server.py
	$(BIN)/mcptoolforge check --strict --no-launch --root examples/orders
	$(BIN)/mcptoolforge check --root examples/orders

# Needs Linux and Python 3.12 or newer, and installs 15 published servers.
test-migration: $(VENV)/pyvenv.cfg
	$(BIN)/python tests/migration/run.py .tools/migration $(ARGS)

BENCH_NEEDS := $(VENV)/ready-bench .tools/ready .tools/mcp-proxy/ready
ifeq ($(firstword $(ARGS)),agentdojo)
BENCH_NEEDS := $(VENV)/pyvenv.cfg .tools/agentdojo/ready
endif

bench: $(BENCH_NEEDS)
	$(BIN)/python -m bench $(ARGS)

conformance: $(VENV)/ready-test .tools/ready
	PATH="$(CURDIR)/.tools/node_modules/.bin:$$PATH" $(BIN)/python tests/conformance/run.py $(ARGS)

# Pins the newest versions that pyproject.toml allows, for every system.
constraints: $(VENV)/pyvenv.cfg
	$(PIP) uv
	$(BIN)/uv pip compile --quiet pyproject.toml --all-extras --group test --group bench --group docs \
		--upgrade --universal --python-version 3.11 --no-header --no-annotate -o constraints.txt

$(VENV)/pyvenv.cfg:
	@$(PYTHON) -c 'import sys; sys.exit("Python 3.11+ is needed: make PYTHON=..." if sys.version_info < (3, 11) else 0)'
	$(PYTHON) -m venv $(VENV)

NEEDS_demo := --editable ".[agents,rules,tasks]" mcp
NEEDS_test := --editable ".[all]" --group test
NEEDS_docs := --group docs
NEEDS_bench := --editable ".[all]" --group bench

$(VENV)/ready-%: pyproject.toml constraints.txt | $(VENV)/pyvenv.cfg
	$(PIP) "pip>=25.1"
	$(PIP) --constraint constraints.txt $(NEEDS_$*)
	@touch $@

# Version 1 of the official SDK cannot be installed beside version 2. Tests load only its types.
.tools/sdk1/mcp/types.py: | $(VENV)/ready-test
	$(PIP) --no-deps --target .tools/sdk1 mcp==1.30.0

# The `node` package fetches its binary in an install script, the only one that may run.
.tools/ready: Makefile
	mkdir -p .tools
	echo '{"private": true, "allowScripts": {"node": true}}' > .tools/package.json
	cd .tools && npm install --no-audit --no-fund --loglevel=error $(NODE_TOOLS)
	.tools/node_modules/.bin/node --version
	@touch $@

.tools/cel-spec/ready:
	git init --quiet $(@D)
	git -C $(@D) fetch --quiet --depth 1 https://github.com/cel-expr/cel-spec $(CEL_SPEC_COMMIT)
	git -C $(@D) checkout --quiet FETCH_HEAD
	@touch $@

.tools/gitea/bin/gitea:
	micromamba create --yes --quiet --prefix "$(CURDIR)/.tools/gitea" -c conda-forge gitea=1.25.5

.tools/apps/host.js: Makefile tests/apps/host.js
	mkdir -p $(@D)
	echo '{"private": true}' > $(@D)/package.json
	cd $(@D) && npm install --no-audit --no-fund --loglevel=error --ignore-scripts $(APP_TOOLS)
	cd $(@D) && node_modules/.bin/esbuild --bundle --log-level=error --outfile=host.js \
		< "$(CURDIR)/tests/apps/host.js"

# Newer versions of Playwright send a command that Firefox ESR does not know.
.tools/playwright-firefox/ready: | $(VENV)/ready-test
	$(PIP) --target $(@D) playwright==1.60.0
	@touch $@

.tools/axe/ready: Makefile
	mkdir -p $(@D)
	echo '{"private": true}' > $(@D)/package.json
	cd $(@D) && npm install --no-audit --no-fund --loglevel=error --ignore-scripts axe-core@4.14.1
	@touch $@

.tools/login/ready: Makefile
	mkdir -p $(@D)
	echo '{"private": true}' > $(@D)/package.json
	cd $(@D) && npm install --no-audit --no-fund --loglevel=error --ignore-scripts \
		oidc-provider@9.16.1 @modelcontextprotocol/client@2.6.0
	@touch $@

# Claude Code's install script puts its binary in place.
.tools/hosts/%/ready: Makefile
	mkdir -p $(@D)
	echo '{"private": true, "allowScripts": {"@anthropic-ai/claude-code": true}}' > $(@D)/package.json
	cd $(@D) && npm install --no-audit --no-fund --loglevel=error $(PACKAGE_$*)
	@touch $@

.tools/wine/ready: $(wildcard tests/wine/*.*) pyproject.toml constraints.txt | $(VENV)/pyvenv.cfg
	$(PIP) uv
	sh tests/wine/install.sh "$(CURDIR)/$(@D)" $(BIN)/uv
	@touch $@

.tools/upstreams/ready: Makefile
	mkdir -p $(@D)
	echo '{"private": true}' > $(@D)/package.json
	cd $(@D) && npm install --no-audit --no-fund --loglevel=error --ignore-scripts $(UPSTREAMS)
	$(PYTHON) -m venv $(@D)/git
	$(@D)/git/bin/pip install --quiet --disable-pip-version-check mcp-server-git==2026.10.19
	@touch $@

# The other servers that have a profile. The two in Python need different versions of the SDK.
.tools/profiles/ready: Makefile
	mkdir -p $(@D)
	echo '{"private": true}' > $(@D)/package.json
	cd $(@D) && npm install --no-audit --no-fund --loglevel=error --ignore-scripts $(PROFILED)
	$(PYTHON) -m venv $(@D)/fetch
	$(@D)/fetch/bin/pip install --quiet --disable-pip-version-check mcp-server-fetch==2026.10.24
	$(PYTHON) -m venv $(@D)/sqlite
	$(@D)/sqlite/bin/pip install --quiet --disable-pip-version-check mcp-server-sqlite==2025.4.25 'mcp<2'
	@touch $@

.tools/agentdojo/ready: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --disable-pip-version-check --constraint constraints.txt \
		--editable ".[gateway,rules]" agentdojo==0.1.35
	@touch $@

.tools/mcp-proxy/ready:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --disable-pip-version-check mcp-proxy==0.13.0
	@touch $@
