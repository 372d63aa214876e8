PYTHON ?= python3
BIN := .venv/bin
# pip compiles what it copies, but not an editable install, which would slow each command where Python may not cache.
COMPILE := $(BIN)/python -m compileall -q client shared protos/python services deploy/local
# Without its cache, each pytest worker spends seconds on rewriting the tests' assertions.
unexport PYTHONDONTWRITEBYTECODE
NEED := @scripts/quietly scripts/install-system-packages
PIP_INSTALL := $(BIN)/pip install --quiet --quiet --disable-pip-version-check
# If set, `make test` and `make test-slow` also record which lines run.
COVERAGE ?=
PYTEST := $(if $(COVERAGE),$(BIN)/coverage run -m pytest,$(BIN)/pytest) -n auto --dist worksteal
PLAIN_USER_PROGRAM_TESTS := the_setup_is_in_place_for_the_program_alone_and_is_not_stored a_folder_of_the_base_can_be_renamed_in_a_call
PLAIN_USER_TESTS := $(patsubst %,tests/sandbox/test_%.py,access apply backdated_sources confinement conformance git in_place live_conformance plain_user resources rollback)
PLAIN_USER_TESTS += tests/sandbox/test_seccomp.py tests/environment
PLAIN_USER_TESTS += tests/plan/test_live.py tests/plan/test_step_processes.py tests/plan/test_allow_hosts.py tests/cli/test_network.py
PLAIN_USER_TESTS += tests/rehearsal/test_rollback.py
PLAIN_USER_TESTS += tests/sandbox/test_plain_overlays.py tests/sandbox/test_user_overlays.py
PLAIN_USER_TESTS += $(addprefix tests/plan/test_programs.py::test_,$(PLAIN_USER_PROGRAM_TESTS))
PLAIN_USER_TESTS += 'tests/sandbox/test_state_machine.py::test_checkpoints_and_rollbacks_match_an_independent_walk[overlay]'
PLAIN_USER_TESTS += 'tests/sandbox/test_state_machine.py::test_they_match_while_a_live_process_writes[overlay]'

.PHONY: demo install test-tools test test-slow coverage test-plain-user test-package test-report test-clients
.PHONY: example-clients bench check stubs schemas lock release

demo: install
	$(BIN)/takeback demo

install: .venv/installed
	$(NEED) git bubblewrap

$(BIN)/pip:
	@PYTHON=$(PYTHON) scripts/quietly scripts/install-system-packages python
	@echo Making .venv
	@$(PYTHON) -m venv .venv

.venv/installed: requirements.lock pyproject.toml | $(BIN)/pip
	@echo Installing Takeback and the Python packages that it needs
	@$(PIP_INSTALL) --constraint requirements.lock --editable .
	@$(COMPILE)
	@touch $@

.venv/dev: requirements.lock pyproject.toml | $(BIN)/pip
	@echo Installing Takeback and the Python packages that its tests need
	@$(PIP_INSTALL) --requirement requirements.lock --editable .
	@$(COMPILE)
	@touch $@ .venv/installed

test-tools: .venv/dev
	$(NEED) git git-lfs git-crypt ssh-keygen bubblewrap postgresql jq e2fsprogs xfsprogs vim-tiny curl gcc gdb strace node zsh
	$(NEED) skopeo umoci busybox

test: test-tools
	$(PYTEST) -m "not slow"

test-slow: test-tools
	$(PYTEST) -m slow

# Fails below the figure in pyproject.toml.
coverage: .venv/dev
	rm -rf build/coverage
	$(MAKE) test COVERAGE=1
	$(MAKE) test-slow COVERAGE=1
	$(BIN)/coverage combine --quiet
	$(BIN)/coverage report

# Root passes every permission check, so it runs these again as a plain user. What that user skips, root has run.
test-plain-user: .venv/dev
	$(NEED) git bubblewrap postgresql skopeo umoci busybox
	env -u CI scripts/as-plain-user $(BIN)/pytest -n auto -p no:cacheprovider $(PLAIN_USER_TESTS)

bench: .venv/dev
	$(NEED) git bubblewrap
	$(BIN)/python -m benchmarks $(ARGS)

test-package: .venv/dev
	$(NEED) git bubblewrap
	scripts/test-package

test-report: .venv/dev
	$(NEED) git bubblewrap chromium
	$(BIN)/pytest -s tests/integrations/in_browser.py

example-clients: .venv/dev
	$(NEED) node go-grpc
	scripts/build-example-clients

test-clients: example-clients
	$(NEED) git bubblewrap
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
	$(NEED) git bubblewrap postgresql
	$(BIN)/python -m tests.compatibility.record

include make/*.mk
