PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-plain lint check-wheel

demo: .venv/installed .venv/installed-en
	$(BIN)/plait demo
	@echo
	echo "The old bridge wasn't built for trucks." | $(BIN)/plait predict en -

test: .venv/installed-dev
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder

# A fast path may overflow before it hands over to the safe one. Compiled, it does so in silence.
test-plain: .venv/installed-dev
	NUMBA_DISABLE_JIT=1 $(BIN)/pytest -W ignore::RuntimeWarning --numprocesses auto --maxprocesses 4 \
		tests/factors tests/inference/test_worked_values.py -k 'matches_enumeration or worked_values'

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

check-wheel: .venv/installed-dev
	rm -rf dist
	$(BIN)/python -m build --wheel
	$(BIN)/python -m build --wheel --outdir dist models/en
	.ci/check-install $(PYTHON) "$$PWD"/dist/*.whl

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/installed-en: models/en/pyproject.toml models/en/plait_model_en/model.plait | $(BIN)/python
	$(BIN)/pip install --quiet --force-reinstall ./models/en
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@ .venv/installed
