.PHONY: test-portability

# Those of the usual tests that depend most on git and on the services' SQL.
PORTABLE_TESTS := tests/sandbox/test_git.py tests/checkpoint/test_retention.py tests/plan/test_applying.py

test-portability: .venv/dev
	$(NEED) git bubblewrap postgresql pgbouncer
	scripts/install-portability-tools
	scripts/on-other-builds pytest -n auto tests/portability $(PORTABLE_TESTS)
