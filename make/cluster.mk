# Programs, images and the node's files, several gigabytes. All but `node` there is a cache.
POD_TOOLS ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/takeback/pods
POD_TESTS ?= tests/pods/upgrade.py tests/pods/teams.py

.PHONY: cluster-tools test-cluster test-pods bench-cluster check-settings

check: check-settings

check-settings: .venv/dev
	$(BIN)/python scripts/settings_reference.py --check

cluster-tools: .venv/dev
	$(NEED) git bubblewrap postgresql
	scripts/install-cluster-tools

test-cluster: cluster-tools
	$(BIN)/pytest tests/cluster

test-pods: cluster-tools
	$(NEED) busybox
	scripts/install-pod-tools $(POD_TOOLS)
	@echo Building the images
	@scripts/quietly scripts/build-pod-images $(POD_TOOLS)
	POD_TOOLS=$(POD_TOOLS) scripts/in-own-node $(POD_TOOLS)/node $(BIN)/pytest -v -rP --timeout 1800 $(POD_TESTS)

bench-cluster: cluster-tools
	$(BIN)/python -m benchmarks.cluster
