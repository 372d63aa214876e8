.PHONY: bench-scale bench-renames

bench-scale: .venv/dev
	scripts/install-system-packages git bubblewrap
	$(BIN)/python -m benchmarks.scale $(ARGS)

bench-renames: .venv/dev
	scripts/install-system-packages git bubblewrap
	$(BIN)/python -m benchmarks.renames $(ARGS)
