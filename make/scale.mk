.PHONY: bench-scale bench-renames bench-file-systems bench-live bench-wrapped bench-mcp bench-tenants
.PHONY: bench-rehearsal

bench-scale: .venv/dev
	$(NEED) git bubblewrap
	$(BIN)/python -m benchmarks.scale $(ARGS)

bench-renames: .venv/dev
	$(NEED) git bubblewrap
	$(BIN)/python -m benchmarks.renames $(ARGS)

bench-file-systems: .venv/dev
	$(NEED) git bubblewrap xfsprogs btrfs-progs
	$(BIN)/python -m benchmarks.file_systems $(ARGS)

# For example: make bench-live ARGS="../lz4 'make -s clean && make -s -j2 && make -s check'"
bench-live: .venv/dev
	$(NEED) git bubblewrap
	$(BIN)/python -m benchmarks.live $(ARGS)

bench-wrapped: .venv/dev
	$(NEED) git bubblewrap
	$(BIN)/python -m benchmarks.wrapped $(ARGS)

bench-mcp: .venv/dev
	$(NEED) git bubblewrap
	$(BIN)/python -m benchmarks.mcp_start $(ARGS)

bench-tenants: cluster-tools
	$(BIN)/python -m benchmarks.tenants $(ARGS)

bench-rehearsal: .venv/dev
	$(NEED) git bubblewrap postgresql
	$(BIN)/python -m benchmarks.rehearsal $(ARGS)
