# Each target creates its environment first. To choose the interpreter: make demo PYTHON=python3.12
PYTHON ?= python3
BIN := .venv/bin

CONFIG ?= rebidet_sa3_eas
GPUS ?= 1
CHIP ?= h100

.PHONY: demo test lint gpu-compile

demo: .venv/installed
	$(BIN)/python run.py --config=configs/rebidet_sa3_eas.py:demo

test: .venv/installed
	$(BIN)/python -m pytest --numprocesses=2 --dist=loadfile

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Compiles training and prediction for GPUs, on Linux without one. CUDA's 3 GB have an environment of their own.
gpu-compile: .venv-gpu/installed
	.venv-gpu/bin/python -m benchmarks.gpu --compile-only --config=$(CONFIG) --gpus=$(GPUS) --chip=$(CHIP) \
		--out=runs/gpu-compile/$(notdir $(CONFIG))

.venv-gpu/installed: requirements.txt
	test -x .venv-gpu/bin/pip || $(PYTHON) -m venv .venv-gpu
	.venv-gpu/bin/python -m pip install --requirement requirements.txt 'jax[cuda13]'
	touch $@

.venv/installed: requirements.txt pyproject.toml
	$(PYTHON) -c 'import sys; sys.exit("jaxrot needs Python 3.11 or newer" if sys.version_info < (3, 11) else 0)'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --editable '.[dev]'
	touch $@
