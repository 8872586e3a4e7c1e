PYTHON ?= python3
BIN := .venv/bin

.PHONY: build demo test sanitize lint clean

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

# A copy of the tree is built, so the ordinary extensions stay as they are. Each process writes what it finds to a
# file, since a test may expect a job to fail. Python itself leaks at exit, and the tests of memory would count the
# sanitizer's quarantine. Stack variables are not checked, as greenlet copies whole stacks, red zones included.
# The browser does not start under a sanitizer.
SANITIZED := $(CURDIR)/build/sanitize
SANITIZERS := -fsanitize=address,undefined
SANITIZE_TESTS ?= tests/runtime tests/model tests/balance tests/rma tests/lb tests/viz tests/test_pool.py \
	tests/test_apps.py --ignore tests/runtime/test_interleavings.py --ignore tests/model/test_memory.py \
	--ignore tests/viz/test_viewer.py -k "not gib"

sanitize: build
	mkdir -p $(SANITIZED) && rm -f $(SANITIZED)/finding.*
	git ls-files | tar -c -T - build/cython | tar -x -C $(SANITIZED)
	cd $(SANITIZED) && CHARMLIKE_CFLAGS="-O0 -g1 $(SANITIZERS) --param asan-stack=0" LDFLAGS=$(SANITIZERS) \
		$(CURDIR)/$(BIN)/python setup.py --quiet build_ext --inplace
	cd $(SANITIZED) && PYTHONPATH=$(SANITIZED) PYTHONMALLOC=malloc \
		LD_PRELOAD="$$(gcc -print-file-name=libasan.so) $$(gcc -print-file-name=libstdc++.so)" \
		ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1:log_path=$(SANITIZED)/finding:suppressions=$(CURDIR)/tests/sanitizer.supp \
		UBSAN_OPTIONS=print_stacktrace=1:log_path=$(SANITIZED)/finding \
		$(CURDIR)/$(BIN)/python -m pytest $(SANITIZE_TESTS); \
		status=$$?; ! grep -s "" finding.* && exit $$status

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	PATH="$(CURDIR)/$(BIN):$$PATH" $(BIN)/cython-lint $$(git ls-files '*.pyx' '*.pxd')
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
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
