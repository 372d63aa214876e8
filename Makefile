PYTHON ?= python3
BIN := .venv/bin
# pip compiles what it copies, but not an editable install, which would slow each command where Python may not cache.
COMPILE := $(BIN)/python -m compileall -q client shared protos/python services deploy/local
# If set, `make test` also measures line coverage, and fails below the figure in pyproject.toml.
COVERAGE ?=
PLAIN_USER_TESTS := $(patsubst %,tests/sandbox/test_%.py,access apply confinement conformance git plain_user resources rollback)

.PHONY: demo install test test-plain-user bench test-package test-report test-clients example-clients check stubs schemas lock release

demo: install
	$(BIN)/takeback demo

install: .venv/installed
	scripts/install-system-packages git bubblewrap

$(BIN)/pip:
	PYTHON=$(PYTHON) scripts/install-system-packages python
	$(PYTHON) -m venv .venv

.venv/installed: requirements.lock pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --constraint requirements.lock --editable .
	$(COMPILE)
	touch $@

.venv/dev: requirements.lock pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --requirement requirements.lock --editable .
	$(COMPILE)
	touch $@ .venv/installed

test: .venv/dev
	scripts/install-system-packages git git-lfs git-crypt bubblewrap postgresql jq e2fsprogs
ifeq ($(COVERAGE),)
	$(BIN)/pytest -n auto
else
	rm -rf build/coverage
	$(BIN)/coverage run -m pytest -n auto
	$(BIN)/coverage combine --quiet
	$(BIN)/coverage report
endif

# Root passes every permission check, so it runs these again as a plain user. What that user skips, `test` has run.
test-plain-user: .venv/dev
	scripts/install-system-packages git bubblewrap postgresql
	env -u CI scripts/as-plain-user $(BIN)/pytest -n auto -p no:cacheprovider $(PLAIN_USER_TESTS)

bench: .venv/dev
	scripts/install-system-packages git bubblewrap
	$(BIN)/python -m benchmarks

test-package: .venv/dev
	scripts/install-system-packages git bubblewrap
	scripts/test-package

test-report: .venv/dev
	scripts/install-system-packages git bubblewrap chromium
	$(BIN)/pytest -s tests/integrations/in_browser.py

example-clients: .venv/dev
	scripts/install-system-packages node go-grpc
	scripts/build-example-clients

test-clients: example-clients
	scripts/install-system-packages git bubblewrap
	$(BIN)/pytest tests/integrations/generated_clients.py

check: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/buf lint
	scripts/check-stubs
	$(BIN)/python scripts/api_reference.py --check
	$(BIN)/python scripts/error_reference.py --check

stubs: .venv/dev
	scripts/generate-stubs
	$(BIN)/python scripts/api_reference.py

schemas: .venv/dev
	scripts/generate-schemas

lock: .venv/dev
	$(BIN)/uv pip compile --quiet pyproject.toml --all-extras --group dev --python-version 3.11 \
		--no-header --no-annotate --no-strip-markers --output-file requirements.lock

release: .venv/dev
	scripts/install-system-packages git bubblewrap postgresql
	$(BIN)/python -m tests.compatibility.record

include make/*.mk
