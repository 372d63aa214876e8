.PHONY: crash-tools test-crashes soak soak-short

crash-tools: .venv/dev
	$(NEED) git bubblewrap postgresql e2fsprogs

test-crashes: crash-tools
	$(BIN)/pytest -s tests/crashes/sweep.py

# For example: make soak SOAK="--seed 7 --kills 2000"
soak: crash-tools
	$(BIN)/python -m tests.crashes $(SOAK)

soak-short: crash-tools
	$(BIN)/python -m tests.crashes --seed 1 --kills 80 --seconds 600 $(SOAK)
