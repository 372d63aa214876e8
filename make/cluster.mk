.PHONY: cluster-tools test-cluster bench-cluster check-settings

check: check-settings

check-settings: .venv/dev
	$(BIN)/python scripts/settings_reference.py --check

cluster-tools: .venv/dev
	$(NEED) git bubblewrap postgresql
	scripts/install-cluster-tools

test-cluster: cluster-tools
	$(BIN)/pytest tests/cluster

bench-cluster: cluster-tools
	$(BIN)/python -m benchmarks.cluster
