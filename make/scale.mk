.PHONY: bench-scale bench-renames

bench-scale: .venv/dev
	$(NEED) git bubblewrap
	$(BIN)/python -m benchmarks.scale $(ARGS)

bench-renames: .venv/dev
	$(NEED) git bubblewrap
	$(BIN)/python -m benchmarks.renames $(ARGS)
