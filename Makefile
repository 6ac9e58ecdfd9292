# Needs only Python 3.11+ and make. Each target installs what it needs into .venv.
PYTHON ?= python3
MODEL ?=
ARGS ?=
UV := $(or $(shell command -v uv),.tools/bin/uv)
COMMA := ,
BIN := .venv/bin
INSTALL = $(UV) pip install --quiet --python $(BIN)/python --constraints constraints.txt --editable
PYTEST = $(BIN)/pytest --numprocesses auto --maxprocesses 8 --dist worksteal

# The tests start hundreds of processes, and each would compile every package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: help demo serve test test-slow lint bench chaos fuzz up down constraints everything

help:  ## List the targets
	@grep -E '^[a-z-]+:.*##' Makefile | sed -E 's/:.*## /\t/' | expand -t 14

demo: $(BIN)/python | $(UV)  ## Chat, replay and rebuild with no key or server (MODEL=anthropic uses the real model)
	@$(INSTALL) '.$(if $(MODEL),[anthropic$(COMMA)openai])'
	@$(BIN)/python examples/demo.py $(if $(MODEL),--model $(MODEL))

serve: $(BIN)/python | $(UV)  ## Serve the API and the inspector on turnlog.db
	@$(INSTALL) '.[server,ag-ui,anthropic,openai]'
	@exec $(BIN)/turnlog serve $(if $(MODEL),--model $(MODEL)) $(ARGS)

test: everything  ## Run the tests
	$(PYTEST) -m 'not slow' $(ARGS)

test-slow: everything  ## Run the long tests, and those that download a model or npm packages
	$(PYTEST) -m slow $(ARGS)

lint: everything  ## Run ruff, mypy and import-linter
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p turnlog
	$(BIN)/lint-imports

bench: $(BIN)/python | $(UV)  ## Compare with the bare SDKs, LangGraph, DBOS and others (ARGS=--help lists the parts)
	@$(INSTALL) '.[server,anthropic,openai,postgres,redis]' --group bench
	$(BIN)/python -m benchmarks $(ARGS)

chaos: everything  ## Drive 1,000 turns while workers, PostgreSQL and Redis fail or stall, then check the log
	$(BIN)/python -m tools.chaos $(ARGS)

fuzz: everything  ## Fuzz each of our parsers for 30 seconds (ARGS="--seconds 300 id_list")
	@$(INSTALL) '.[all]' --group fuzz
	$(BIN)/python -m tools.fuzz $(ARGS)

up: $(BIN)/python | $(UV)  ## Start a local PostgreSQL, Redis and two servers
	@$(INSTALL) '.[server,ag-ui,anthropic,openai,postgres,redis]'
	@$(BIN)/python -m tools.cluster up $(if $(MODEL),--model $(MODEL)) $(ARGS)

down: $(BIN)/python  ## Stop what `make up` started
	@$(BIN)/python -m tools.cluster down

constraints: | $(UV)  ## Pin today's versions in constraints.txt
	$(UV) pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate --upgrade \
		--all-extras --group test --group lint --group bench --group fuzz pyproject.toml --output-file constraints.txt

everything: $(BIN)/python | $(UV)
	@$(INSTALL) '.[all]' --group test --group lint

$(BIN)/python: | $(UV)
	@$(UV) venv --quiet --python $(PYTHON) .venv

# Some systems ship Python without venv's pip, and others without a pip of their own.
.tools/bin/uv:
	@echo "Installing uv into .tools" >&2
	@($(PYTHON) -m venv .tools && .tools/bin/pip install --quiet --disable-pip-version-check uv) 2>/dev/null \
		|| (rm -rf .tools && $(PYTHON) -m pip install --quiet --target .tools uv)
