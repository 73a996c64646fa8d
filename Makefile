PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt
SITE := import sysconfig; print(sysconfig.get_path("purelib"))

.PHONY: demo test test-extended quick lowest newest-triton coverage lint docs notebooks bench gpu
.PRECIOUS: .venv-%-peers/installed
.NOTPARALLEL:

demo: .venv/installed
	$(BIN)/arena demo

# The tests start hundreds of processes, each of which would otherwise compile eelo's source again.
test test-extended lowest: export PYTHONDONTWRITEBYTECODE =
test: .venv/installed-dev .venv-sunfish/installed
	$(BIN)/python -m pytest --numprocesses 2 --dist worksteal -m "not extended"

test-extended: .venv/installed-dev
	$(BIN)/python -m pytest --numprocesses 2 --dist worksteal -m extended

quick: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/python -m pytest -q -m "not slow and not extended"

# Plug-ins stay off, since those of the newer packages in .venv may be missing from the older ones.
LOWEST_PYTEST := -m pytest -q -p xdist -W ignore::DeprecationWarning --disable-warnings
lowest: export PYTEST_DISABLE_PLUGIN_AUTOLOAD = 1
lowest: export NUMBA_CACHE_DIR = $(CURDIR)/.venv-lowest/numba
lowest: .venv-lowest/installed .venv-lowest-lm/installed
	.venv-lowest/bin/python $(LOWEST_PYTEST) --numprocesses 2 --dist worksteal \
		$$(grep '^tests/' tests/lowest.txt)
	.venv-lowest-lm/bin/python $(LOWEST_PYTEST) tests/test_arena/test_language_models.py -k "gemma or qwen"

newest-triton: .venv/installed-dev
	$(BIN)/python -m pip install --quiet --upgrade --no-deps --target build/triton triton
	PYTHONPATH=$(CURDIR)/build/triton $(BIN)/python -m pytest tests/test_arena/test_gpu.py

coverage: .venv/installed-dev .venv-sunfish/installed
	$(BIN)/python -m pytest --cov --cov-report=term-missing:skip-covered

docs: .venv/installed-dev
	$(BIN)/python scripts/write_reference.py build/docs

notebooks: .venv/installed-dev
	$(BIN)/python scripts/run_notebooks.py

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

bench: bench-arena bench-games bench-play bench-tracking bench-ratings
	$(BIN)/python benchmarks/plot_speed.py
	$(BIN)/python benchmarks/page_speed.py
	$(BIN)/python benchmarks/serve_speed.py
	$(BIN)/python benchmarks/queue_speed.py
	$(BIN)/python benchmarks/attempts_speed.py
	$(BIN)/python benchmarks/snapshot_memory.py
	$(BIN)/python benchmarks/pack_memory.py
	$(BIN)/python benchmarks/editing_speed.py

bench-play: .venv/installed
	$(BIN)/python benchmarks/play_speed.py
	$(BIN)/python benchmarks/forecast_error.py
	$(BIN)/python benchmarks/many_snapshots.py
	$(BIN)/python benchmarks/sharing_speed.py
	$(BIN)/python benchmarks/ledger_speed.py
	$(BIN)/python benchmarks/chunk_memory.py
	$(BIN)/python benchmarks/behaviour_speed.py
	$(BIN)/python benchmarks/learning_by_envs.py
	$(BIN)/python benchmarks/simulator_speed.py

bench-games: .venv/installed-dev
	$(BIN)/python benchmarks/openspiel_speed.py
	$(BIN)/python benchmarks/ladder_parity.py

bench-ratings: .venv/installed-dev
	$(BIN)/python benchmarks/rating_speed.py
	$(BIN)/python benchmarks/reading_speed.py
	$(BIN)/python benchmarks/schedule_efficiency.py
	PYTHONPATH=tests $(BIN)/python benchmarks/schedule_bias.py
	PYTHONPATH=tests $(BIN)/python benchmarks/rating_coverage.py
	TRACKING_ROOT=build/real-fields $(BIN)/python benchmarks/real_coverage.py
	PYTHONPATH=tests $(BIN)/python benchmarks/sequential_errors.py
	PYTHONPATH=tests $(BIN)/python benchmarks/compare_errors.py

bench-%: .venv/installed-dev .venv-%-peers/installed
	$(BIN)/python benchmarks/$*_speed.py
	$(if $(filter arena,$*),$(BIN)/python benchmarks/cards_speed.py)

# Installs nothing, so it needs no network: PYTHON must have pytest, and a CUDA build of torch.
gpu:
	$(PYTHON) tests/run_gpu_cases.py tests/gpu_cases.py tests/test_arena/test_devices.py -k "not pretend"
	PYTHONPATH=. $(PYTHON) benchmarks/gpu_speed.py
	PYTHONPATH=. $(PYTHON) benchmarks/play_speed.py cuda

.venv-%-peers/installed: benchmarks/%-peers.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --requirement $<
	touch $@

# Each borrows from .venv all that it does not pin, such as torch and pytest. transformers is apart,
# since it needs a newer safetensors and huggingface_hub than eelo does.
.venv-lowest/installed: PINNED = all -lm
.venv-lowest-lm/installed: PINNED = lm
.venv-lowest/installed .venv-lowest-lm/installed: .venv/installed-dev scripts/lower_bounds.py
	$(BIN)/python -m venv --clear --without-pip $(@D)
	$(BIN)/python -c '$(SITE)' > "$$($(@D)/bin/python -c '$(SITE)')/borrowed.pth"
	$(BIN)/python scripts/lower_bounds.py $(PINNED) > $(@D)/pins.txt
	$(@D)/bin/python -m pip install --quiet --no-compile --no-warn-conflicts --requirement $(@D)/pins.txt
	touch $@

# Apart, since it pins an old python-chess.
.venv-sunfish/installed:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet sunfish==2026.1
	touch $@

.venv/installed: setup.cfg constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(PIP) torch==2.13.0
	$(PIP) --editable .
	touch $@

.venv/installed-dev: .venv/installed
	$(PIP) --editable '.[dev]'
	touch $@
