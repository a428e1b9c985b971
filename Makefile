PYTHON ?= python3
VENV ?= .venv
CONFIG ?= configs/digits.yaml
BIN := $(VENV)/bin
# --compile: without bytecode, importing TensorFlow takes twice as long.
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --compile --constraint constraints.txt
PYTEST := $(BIN)/python -m pytest -q --numprocesses 2 --dist loadfile

.PHONY: train test test-slow test-extras test-gpu lint chaos bench

train: $(VENV)/.runtime
	$(BIN)/runner train $(CONFIG)

test: $(VENV)/.dev
	HF_HUB_OFFLINE=1 $(PYTEST) -m "not slow"

test-slow: $(VENV)/.dev
	HF_HUB_OFFLINE=1 $(PYTEST) -m slow

# Downloads three small pretrained models.
test-extras: $(VENV)/.extras $(VENV)/reference/.installed
	$(PYTEST) tests/extras

# Needs an NVIDIA GPU and its driver.
test-gpu: $(VENV)/.gpu
	$(BIN)/python -m pytest -v tests/gpu
	$(BIN)/python benchmarks/gpu.py

# make chaos CHAOS="--kills 500 --seed 7"
chaos: $(VENV)/.runtime
	$(BIN)/python benchmarks/chaos.py $(CHAOS)

# make bench BENCH="--only tiny mlp --repeats 5 --lightning /path/to/python"
bench: $(VENV)/.runtime
	$(BIN)/python benchmarks/speed.py $(BENCH)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(VENV)/.runtime: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or newer is needed: make PYTHON=python3.11")'
	@echo "Installing into $(VENV). The first time takes a minute or two."
	@test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	@$(INSTALL) --editable .
	@$(BIN)/python -m compileall -q runner
	@touch $@

$(VENV)/.dev: $(VENV)/.runtime
	@$(INSTALL) --editable '.[dev]'
	@touch $@

$(VENV)/.extras: $(VENV)/.dev
	@$(INSTALL) --editable '.[pretrained,onnx,mlflow,ray,s3,notify]' 'moto[s3]'
	@touch $@

$(VENV)/reference/.installed: tests/extras/reference/requirements.txt | $(VENV)/.runtime
	@$(BIN)/python -m venv $(VENV)/reference
	@$(VENV)/reference/bin/python -m pip install --quiet --disable-pip-version-check --requirement $<
	@touch $@

$(VENV)/.gpu: $(VENV)/.dev
	@$(INSTALL) --editable '.[gpu]'
	@touch $@
