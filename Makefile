# Each target first installs whatever it needs. PRESET is default, sm90a, quick or cpu; see docs/building.md.
PRESET ?= default
BUILD := build$(if $(filter-out default,$(PRESET)),/$(PRESET))
JOBS ?= $(shell nproc)

export PATH := $(CURDIR)/.venv/bin:$(PATH)
export PYTHONPATH := $(CURDIR)/$(BUILD)/python

.PHONY: build demo test test-gpu wheel lint skipped configure setup

build: configure
	cmake --build $(BUILD) --parallel $(JOBS)

# The example exits with 3, and says so, if it cannot download its model.
demo: configure
	cmake --build $(BUILD) --parallel $(JOBS) --target plumb_command plumb_python
	$(BUILD)/bin/plumb gemm --m 4096 --n 4096 --k 4096
	$(BUILD)/bin/plumb gemm --m 4095 --n 4097 --k 4095 --a-offset 1
	.venv/bin/python examples/python/chat.py || [ $$? = 3 ]

test: build
	ctest --test-dir $(BUILD) --parallel $(JOBS) --output-on-failure --output-junit ctest.xml
	.venv/bin/pytest --junit-xml $(BUILD)/pytest.xml
	.venv/bin/pytest --junit-xml $(BUILD)/pytest-vllm.xml tests/python/vllm_plugin

# What the last `make test` left out, mostly for want of a GPU.
skipped:
	@echo "Skipped, and so not checked: $$(grep -c '<skipped' $(BUILD)/ctest.xml) of ctest's tests," \
	  "and $$(grep -o '<skipped' $(BUILD)/pytest*.xml | wc -l) of pytest's."

test-gpu: export PLUMB_REQUIRE_GPU := 1
test-gpu: build
	ctest --test-dir $(BUILD) --label-regex gpu --no-tests=error --output-on-failure
	.venv/bin/pytest -m gpu
	.venv/bin/pytest -m gpu tests/python/vllm_plugin

# Packs the library and the commands that were built, into dist/, and tries the wheel in a new environment.
wheel: configure
	cmake --build $(BUILD) --parallel $(JOBS) --target plumb plumb_command plumb-check
	tools/check_package.sh wheel $(BUILD)

lint: configure
	.venv/bin/python tools/check_imports.py
	.venv/bin/ruff check
	.venv/bin/ruff format --check
	.venv/bin/mypy
	.venv/bin/mypy tools
	.venv/bin/python tools/lint_cpp.py $(BUILD) --jobs $(JOBS) $(if $(LINT_SINCE),--since $(LINT_SINCE))

configure: setup
	cmake --preset $(PRESET) -DPython_EXECUTABLE="$(CURDIR)/.venv/bin/python"

setup:
	@tools/setup.sh
