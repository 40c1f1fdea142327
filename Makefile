PYTHON ?= python3
BIN := .venv/bin
MINIMUMS := .venv-minimums
MINIMUMS_PYTHON ?= python3.12

.PHONY: demo test test-quick test-minimums lint reference gpu-check

demo: .venv/installed
	$(BIN)/gda study --config-dir examples data=digits generator=fonts mS=10 study.minutes=1.8
	$(BIN)/gda study --config-dir examples data=digits generator=fonts mS=100 study.minutes=1.8

test: .venv/installed-dev
	$(BIN)/python -m pytest -n 2 --dist worksteal

test-quick: .venv/installed-dev
	$(BIN)/python -m pytest -n 2 --dist worksteal -m "not slow"

# The second install adds the test tools, and keeps the versions of the first.
test-minimums:
	$(MINIMUMS_PYTHON) -m venv --clear $(MINIMUMS)
	$(MINIMUMS)/bin/python -m pip install uv
	$(MINIMUMS)/bin/uv pip install --python $(MINIMUMS) --resolution lowest-direct \
		-e ".[datasets,dicom,heic,diffusers,onnx,submitit]" "lightning==2.6.0"
	$(MINIMUMS)/bin/uv pip install --python $(MINIMUMS) -e ".[dev]"
	$(MINIMUMS)/bin/python -m pytest -n 2 --dist worksteal $(TESTS)

reference: .venv/installed-dev
	$(BIN)/python docs/make_reference.py

# It installs nothing, since a GPU machine may have no network.
gpu-check:
	$(or $(wildcard $(BIN)/python),$(PYTHON)) benchmarks/gpu_check.py $(if $(CIFAR10),--cifar10 "$(CIFAR10)")

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install -e .
	touch $@

.venv/installed-dev: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install -e ".[dev]"
	touch $@ .venv/installed
