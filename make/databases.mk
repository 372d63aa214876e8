.PHONY: test-databases

# The oldest and the newest that the docs name.
POSTGRESQL_VERSIONS := 14 18
REHEARSAL_TESTS := $(addprefix tests/rehearsal/,real_tools.py test_same_as_direct.py test_review.py)
REHEARSAL_TESTS += tests/rehearsal/test_rollback.py::test_every_state_comes_back_on_every_branch
REHEARSAL_TESTS += tests/rehearsal/test_phases.py::test_only_in_phases_applies_it_and_goes_on_where_it_stopped

test-databases: .venv/dev
	$(NEED) git bubblewrap postgresql
	scripts/install-postgresql $(POSTGRESQL_VERSIONS)
	for version in $(POSTGRESQL_VERSIONS); do \
		POSTGRESQL_BIN=$(CURDIR)/.postgresql/$$version/bin \
			scripts/as-plain-user $(BIN)/pytest -n auto -p no:cacheprovider $(REHEARSAL_TESTS) || exit; \
	done
