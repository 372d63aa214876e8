.PHONY: test-toolchains

test-toolchains: .venv/dev
	$(NEED) git bubblewrap node maven jdk go gcc system-python
	scripts/gather-toolchains
	$(BIN)/pytest -n auto tests/environment/real_toolchains.py
	scripts/as-plain-user $(BIN)/pytest -n auto -p no:cacheprovider tests/environment/real_toolchains.py
