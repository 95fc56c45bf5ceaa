PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed

.PHONY: install demo test test-long lint unpinned-check install-check

install: $(INSTALLED)

# The pins hold on Python 3.11 to 3.13. A later version resolves its own, since it may have no wheels for them.
$(INSTALLED): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(None if sys.version_info >= (3, 11) else "Python 3.11 or later is needed: make PYTHON=python3.13")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable '.[dev]' \
		$$($(BIN)/python -c 'import sys; print("--constraint constraints.txt" * (sys.version_info < (3, 14)))')
	touch $@

demo: $(INSTALLED)
	$(BIN)/tfrec-debias demo

# The networks in the tests are small, so two single-threaded workers beat one that has both cores.
test: $(INSTALLED)
	TF_NUM_INTRAOP_THREADS=1 TF_NUM_INTEROP_THREADS=1 OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadfile

test-long: $(INSTALLED)
	$(BIN)/pytest -m long -rP

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Installs as `pip install .` does, without the pins, and runs the README's commands.
unpinned-check:
	set -e; work=$$(mktemp -d); trap 'rm -rf $$work' EXIT; \
	$(PYTHON) -m venv $$work/env; \
	$$work/env/bin/pip install --quiet .; \
	cd $$work; PATH=$$work/env/bin:$$PATH; python --version; \
	tfrec-debias demo --rows 20000; \
	tfrec-debias predict saved_models/demo runs/demo/new.csv --out scores.csv

# Installs the last commit outside the checkout, from a wheel and from a git URL, and runs the demo with each.
install-check: $(INSTALLED)
	set -e; work=$$(mktemp -d); trap 'rm -rf $$work' EXIT; \
	git clone --quiet . $$work/source; \
	$(BIN)/python -m build --wheel --outdir $$work $$work/source >/dev/null; \
	for source in $$work/*.whl git+file://$(CURDIR); do \
		$(PYTHON) -m venv --clear $$work/env; \
		$$work/env/bin/pip install --quiet $$source; \
		(cd $$work && env/bin/tfrec-debias demo --rows 20000); \
	done
