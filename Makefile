PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo docs reference lint test test-cluster test-oldest gpu-check

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/raysearch tune search_spaces/adagan.yml

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

# The site has the layout of the repository, so the same links work in it and on a git host.
# To read it with its search: python3 -m http.server --bind 127.0.0.1 --directory site
MANUAL := README.md CHANGELOG.md CONTRIBUTING.md benchmarks/README.md
docs: install
	rm -rf build/manual && mkdir -p build/manual
	cp --recursive --parents $(MANUAL) docs build/manual
	NO_MKDOCS_2_WARNING=1 $(BIN)/python -m mkdocs build

reference: install
	$(BIN)/python docs/reference/generate.py

# No test cuts the power, so eatmydata, where it is installed, spares them the wait for the disk.
test: lint docs
	$(BIN)/python -m compileall -q raysearch trainables
	OMP_NUM_THREADS=1 $(shell command -v eatmydata) $(BIN)/pytest \
		--numprocesses 2 --dist loadgroup --no-loadscope-reorder

test-cluster: install
	$(BIN)/pytest -m cluster

# These files use every dependency, and one of them starts Ray.
OLDEST_TESTS := test_cli.py real_ray/test_program.py report/test_report.py \
	clip_classifier/test_containers.py raw_detector/test_decoding.py \
	raw_detector/test_other_detectors.py search/test_searcher.py space/test_config_file.py \
	study/test_optuna_view.py study/test_tracker.py study/test_ui.py \
	trainable/test_contract.py trainable/test_downloads.py trainable/test_images.py
test-oldest: build/oldest/installed
	OMP_NUM_THREADS=1 $(shell command -v eatmydata) build/oldest/bin/pytest \
		$(addprefix tests/,$(OLDEST_TESTS))

build/oldest/installed: .venv/installed tests/oldest.py
	$(BIN)/python tests/oldest.py build/oldest
	touch $@

# It needs no network. With no .venv, it uses the packages that $(PYTHON) has, and installs only this
# tree. PART names some of the parts, OUT is for their results, and SMALL=1 rehearses on a CPU.
GPU_CHECK = benchmarks/speed/gpu_check.py $(PART) $(if $(OUT),--out $(OUT)) $(if $(SMALL),--small)
gpu-check:
ifneq ($(wildcard $(BIN)/python),)
	$(BIN)/python $(GPU_CHECK)
else
	rm -rf build/site build/lib
	$(PYTHON) -m pip install --quiet --no-index --no-deps --no-build-isolation --target build/site .
	PYTHONPATH=$(CURDIR)/build/site$${PYTHONPATH:+:$$PYTHONPATH} $(PYTHON) $(GPU_CHECK)
endif
