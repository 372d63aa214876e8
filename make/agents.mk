.PHONY: test-agents

# The agents, the daemon and the scripted model share a network namespace that has only loopback.
# Codex does not set itself up in a home folder under /tmp.
test-agents: .venv/dev
	$(NEED) git bubblewrap node system-python
	@scripts/quietly scripts/install-agents
	TMPDIR=/var/tmp bwrap --dev-bind / / --unshare-net --die-with-parent -- \
		scripts/as-plain-user $(BIN)/pytest -n 2 --dist worksteal -p no:cacheprovider tests/agents/wrapped.py tests/agents/over_mcp.py
