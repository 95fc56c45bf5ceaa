# TensorFlow has no build for Python 3.15 yet.
PYTHON ?= python$(shell cat .python-version)
VENV ?= .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed

.PHONY: install demo test test-long lint unpinned-check install-check

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt .python-version
	$(PYTHON) -m venv --clear $(VENV)
	$(BIN)/pip install --quiet --editable '.[dev]' --constraint constraints.txt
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
