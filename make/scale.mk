.PHONY: bench-scale

bench-scale: .venv/dev
	scripts/install-system-packages git bubblewrap
	$(BIN)/python -m benchmarks.scale $(ARGS)
