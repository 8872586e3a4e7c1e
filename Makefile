PYTHON ?= python3
BIN := .venv/bin

.PHONY: build demo test lint clean

build: .venv/installed
	$(BIN)/python setup.py --quiet build_ext --inplace
	$(BIN)/python -m compileall -q charmlike runtime lb viz

# nproc knows nothing of a container's CPU quota, and follows OMP_NUM_THREADS.
CORES = $$($(BIN)/python -c "from charmlike.launch.linux import usable_cores; print(usable_cores())")

# At least two PEs, as one cannot be out of balance.
demo: build
	cores=$(CORES); $(BIN)/charmlike run +p$$((cores > 1 ? cores : 2)) ++view apps/pic.py

test: build
	$(BIN)/pytest

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	PATH="$(CURDIR)/$(BIN):$$PATH" $(BIN)/cython-lint $$(git ls-files '*.pyx' '*.pxd')
	$(BIN)/mypy
	npx --yes @biomejs/biome@2.6.12 check --error-on-warnings

clean:
	rm -rf .venv build *.egg-info
	find runtime lb viz charmlike -name '*.so' -delete

# The first build is in place too, so that `build` finds nothing left to compile.
.venv/installed: pyproject.toml
	test -d .venv || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet "setuptools>=77" "Cython>=3.1" "numpy>=2"
	$(BIN)/pip install --quiet --no-build-isolation --editable ".[test,lint]"
	touch $@
