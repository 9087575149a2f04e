# `make regress` and `make test` first build the environment in .venv, which needs no activation.
BIN := .venv/bin
CONDA ?= $(firstword $(foreach tool,micromamba mamba conda,$(shell command -v $(tool) 2>/dev/null)))
PYTHON ?= python3
JOBS ?= auto
SOURCES := golden hdl compiler cosim waveforms examples tests

.PHONY: regress test lint format env clean

# make regress ARGS="--preset m1 -k random"
regress: env
	$(BIN)/anesim regress --jobs $(JOBS) $(ARGS)

test: env
	$(BIN)/pytest -n $(JOBS) --dist worksteal $(ARGS)

lint: env
	$(BIN)/ruff check $(SOURCES)
	$(BIN)/ruff format --check $(SOURCES)
	$(BIN)/mypy
	$(BIN)/lint-imports

format: env
	$(BIN)/ruff check --fix-only $(SOURCES)
	$(BIN)/ruff format $(SOURCES)

env: .venv/.installed

# With conda's Verilator, Python must come from the same environment: cocotb embeds it.
.venv/.created: environment.yml
ifeq ($(CONDA),)
	@echo "No micromamba, mamba or conda: making a plain venv, which uses the simulators on PATH." >&2
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
else
	if test -d .venv/conda-meta; \
	then "$(CONDA)" env update --quiet --prefix "$(CURDIR)/.venv" --file environment.yml; \
	else test -x $(BIN)/pip || "$(CONDA)" env create --quiet --prefix "$(CURDIR)/.venv" --file environment.yml; fi
endif
	touch $@

.venv/.created: export CONDA_ALWAYS_YES = true
.venv/.created: export MAMBA_ALWAYS_YES = true

.venv/.installed: .venv/.created pyproject.toml
	$(BIN)/python -m pip install --quiet --editable ".[dev,coreml,synth]"
	touch $@

clean:
	rm -rf build dist .pytest_cache .mypy_cache .ruff_cache .import_linter_cache .hypothesis
