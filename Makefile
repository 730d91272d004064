PYTHON ?= python3
BIN := .venv/bin

.PHONY: run regression llama test test-long test-oldest test-newest examples lint format schema

run: .venv/installed ## ARGS go to `paceline run`
	$(BIN)/paceline run $(ARGS)

regression: .venv/installed ## finds a real one, between two releases of ONNX Runtime
	$(BIN)/paceline run --configfile config/examples/lrn-regression.yaml

llama: .venv/installed ## compares two builds of llama.cpp; it needs micromamba
	$(BIN)/paceline run --configfile config/examples/llama-cpp.yaml

# Without bytecode, each of the tests' many processes would compile the package again.
test test-long: export PYTHONDONTWRITEBYTECODE =
test: .venv/installed
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile -m "not long" $(ARGS)

test-long: .venv/installed
	$(BIN)/python -m pytest --numprocesses 2 --dist loadgroup -m long $(ARGS)

# The tests that export a model, at one end of the ranges in pyproject.toml.
test-oldest test-newest: test-%:
	$(PYTHON) -m venv .venv-$*
	.venv-$*/bin/python -m pip install --quiet --constraint envs/$*.txt --editable . pytest hypothesis
	.venv-$*/bin/python -m pytest tests/models tests/workflow/test_exports.py \
	  tests/workflow/test_wrong_answers.py $(ARGS)

# A dry run of each example config. Git may use no network, so it fetches no large repository.
examples: export GIT_ALLOW_PROTOCOL = file
examples: .venv/installed
	for example in config/config.yaml config/examples/*.yaml; do \
	  $(BIN)/paceline run --dry-run --quiet rules --configfile $$example || exit 1; \
	done

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	PATH="$(CURDIR)/$(BIN):$$PATH" snakefmt --check Snakefile rules
	$(BIN)/snakemake --lint

format: .venv/installed
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .
	PATH="$(CURDIR)/$(BIN):$$PATH" snakefmt Snakefile rules

schema: .venv/installed
	$(BIN)/python -m paceline.config.schema > config/schema.json
	$(BIN)/python -m paceline.commands.reference > docs/reference.md

.venv/installed: pyproject.toml envs/constraints.txt
	$(PYTHON) -c 'import sys; sys.exit("Paceline needs Python 3.11+" if sys.version_info < (3, 11) else 0)'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint envs/constraints.txt --editable '.[dev]'
	touch $@
