PYTHON ?= python3
BIN := .venv/bin
OUT ?= .
TESTS := $(BIN)/pytest -n 4 --dist loadfile

.PHONY: demo test test-all conformance faults chaos peers oracle frameworks lint proto generated bench bench-coordination clean

demo: .venv/.demo
	@$(BIN)/substrate demo

test: .venv/.test tests/node/node_modules
	$(TESTS) -m 'not (conformance or peers or oracle or faults or postgres or slow)' $(ARGS)

test-all: .venv/.test tests/node/node_modules
	$(TESTS) -m 'not (conformance or peers or oracle or faults)' $(ARGS)

conformance: .venv/.test tests/node/node_modules
	$(BIN)/pytest -n 2 --dist loadgroup -m conformance tests/conformance $(ARGS)

faults: .venv/.test tests/node/node_modules
	$(BIN)/pytest -m faults $(ARGS)

chaos: .venv/.test tests/node/node_modules
	$(BIN)/python -m tests.chaos $(ARGS)

peers: .venv/.test tests/peers/node_modules frameworks .venvs/didcomm-messaging/.installed
	$(BIN)/pytest -n 2 --dist loadfile -m peers tests/peers $(ARGS)

# Loopback is the only network that the published servers and the real clients get.
ORACLE_VENVS := $(patsubst tests/oracle/requirements/%.txt,.venvs/%/.servers,$(wildcard tests/oracle/requirements/*.txt))
oracle: .venv/.test tests/node/node_modules tests/oracle/node_modules $(ORACLE_VENVS)
	node tests/oracle/node_modules/@anthropic-ai/claude-code/install.cjs
	bwrap --dev-bind / / --unshare-net $(BIN)/pytest -n 4 --dist loadgroup tests/oracle $(ARGS)

frameworks: .venvs/langgraph/.installed .venvs/openai-agents/.installed

lint: .venv/.lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/buf lint proto

# The files that are committed although a program writes them.
generated: proto
	mkdir -p $(OUT)/docs/schemas
	$(BIN)/substrate config schema > $(OUT)/docs/schemas/config.json
	$(BIN)/substrate protocol schema > $(OUT)/docs/schemas/protocol.json
	$(BIN)/substrate workflow schema > $(OUT)/docs/schemas/workflow.json
	$(BIN)/python docs/generate.py $(OUT)/docs/reference

proto: .venv/.lint
	$(BIN)/python -m grpc_tools.protoc -Iproto --python_out=$(OUT) --pyi_out=$(OUT) --grpc_python_out=$(OUT) \
		proto/substrate/v1/*.proto

bench: .venv/.test tests/node/node_modules
	$(BIN)/python -m benchmarks $(ARGS)

bench-coordination: .venv/.test
	@$(BIN)/python -m benchmarks.coordination $(ARGS)

clean:
	rm -rf .venv .venvs .tools tests/*/node_modules

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Substrate needs Python 3.11 or later. Name one: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

# One stamp for each extra of pyproject.toml.
.venv/.%: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable '.[$*]'
	@touch $@

# A venv for each framework, since their requirements conflict with ours.
.venvs/%/.installed: examples/%/requirements.txt | $(BIN)/python
	$(BIN)/python -m venv --clear $(@D)
	$(@D)/bin/pip install --quiet --disable-pip-version-check --requirement $<
	@touch $@

.venvs/didcomm-messaging/.installed: tests/peers/didcomm-requirements.txt | $(BIN)/python
	$(BIN)/python -m venv --clear --without-pip $(@D)
	$(BIN)/pip --python $(@D)/bin/python install --quiet --disable-pip-version-check --requirement $<
	@touch $@

.venvs/%/.servers: tests/oracle/requirements/%.txt | $(BIN)/python
	$(BIN)/python -m venv --clear --without-pip $(@D)
	$(BIN)/pip --python $(@D)/bin/python install --quiet --disable-pip-version-check --no-compile --requirement $<
	@touch $@

tests/peers/node_modules tests/oracle/node_modules: export npm_config_ignore_scripts = true

# Without npm, the tests that need these packages are skipped.
tests/%/node_modules: tests/%/package.json
	@if command -v npm >/dev/null; then \
		cd $(@D) && npm install --no-package-lock --no-audit --no-fund --loglevel=error && touch node_modules; fi
