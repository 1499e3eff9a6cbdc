PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile
APART := STEERWORLD_HOME=$(CURDIR)/.venv/home
MODELS := HuggingFaceTB/SmolLM2-135M-Instruct answerdotai/ModernBERT-base

.PHONY: install demo test test-full lint

install: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("steerworld needs Python 3.11 or later; name one with PYTHON=...")'
	$(PYTHON) -m venv .venv
	$(PIP) --editable '.[dev]'
	touch $@

# OpenEnv's pins clash with ours.
.venv/.integrations: .venv/.installed
	$(PIP) --editable '.[alfworld-official,scienceworld,tensorboard,trl,wandb]' 'transformers[serving]' mauve-text playwright
	for name in bfcl appworld; do $(APART) $(BIN)/steerworld env install $$name > /dev/null || exit 1; done
	$(PYTHON) -m venv .venv/openenv
	.venv/openenv/bin/python -m pip install --quiet openenv==0.10.0
	for model in $(MODELS); do $(BIN)/hf download --quiet $$model --exclude 'onnx/*' --exclude 'runs/*' --exclude '*.bin' || exit 1; done
	touch $@

demo: install
	$(BIN)/steerworld demo --env household

test: install
	$(PYTEST) -m 'not full'

test-full: .venv/.integrations
	$(APART) $(PYTEST) -m full

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
