.PHONY: cluster-tools test-cluster bench-cluster

cluster-tools: .venv/dev
	scripts/install-system-packages git bubblewrap postgresql
	scripts/install-cluster-tools

test-cluster: cluster-tools
	$(BIN)/pytest tests/cluster

bench-cluster: cluster-tools
	$(BIN)/python -m benchmarks.cluster
