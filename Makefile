# `make regress` and `make test` first build the environment in .venv, which needs no activation.
BIN := .venv/bin
CONDA ?= $(firstword $(foreach tool,micromamba mamba conda,$(shell command -v $(tool) 2>/dev/null)))
PYTHON ?= python3
JOBS ?= auto
SOURCES := golden hdl compiler cosim waveforms fpga cli examples tests

.PHONY: regress test test-long lint format env clean

# make regress ARGS="--preset m1 -k random"
regress: env
	$(BIN)/anesim regress --jobs $(JOBS) $(ARGS)

test: env
	$(BIN)/pytest -n $(JOBS) --dist worksteal -m "not long" $(ARGS)

test-long: env
	$(BIN)/pytest -n $(JOBS) -m long $(ARGS)

# Everything in docs/verification.md, at full size. `make test` runs a slice of each.
SIGNOFF := $(addprefix signoff-,coverage mutation proofs stress install)
.PHONY: signoff $(SIGNOFF)
signoff: test test-long $(SIGNOFF)

signoff-coverage: env
	$(BIN)/anesim regress --jobs $(JOBS) --preset m1 --cores 3 --lanes 8 --coverage

signoff-mutation: env
	$(BIN)/anesim signoff mutate --seed 3141 --count 300

signoff-proofs: env
	$(BIN)/anesim signoff prove

signoff-stress: env
	$(BIN)/anesim signoff soak --cases 10000
	$(BIN)/anesim signoff corrupt --cases 10000
	$(BIN)/anesim signoff upset --cases 1500
	set -e; for preset in nano m4; do for run in soak corrupt upset; \
	do $(BIN)/anesim signoff $$run --preset $$preset --cases 300; done; done

signoff-install: env
	.ci/check-install

# Whole-design synthesis, for docs/fpga.md. Each takes many minutes.
.PHONY: bitstream soc-bitstreams soc-resnet route area netlist
soc-bitstreams: env
	$(BIN)/anesim board build --soc --device 25F --mhz 60 --output build/ulx3s-25f-nano.bit
	$(BIN)/anesim board build --soc --device 85F --mhz 60 --output build/ulx3s-85f-fpga.bit

# ResNet-18 on the whole SoC, in simulation.
soc-resnet: env
	$(BIN)/python examples/classify_on_board.py $(ARGS)

bitstream: env
	$(BIN)/anesim board build --output build/ulx3s.bit $(ARGS)

route: env
	$(BIN)/anesim synth --preset fpga $(ARGS)

area: env
	set -e; for unit in lane full-lane accumulator activation core; \
	do $(BIN)/anesim synth --preset fpga --unit $$unit; done
	set -e; for preset in tiny fpga small m1; do $(BIN)/anesim synth --preset $$preset --no-route; done

netlist: env
	$(BIN)/pytest tests/fpga/netlist_check.py

# Real networks on the m1 RTL. These download weights, and take minutes each.
.PHONY: resnet minilm llm llm-figures operators
resnet: env
	$(BIN)/python examples/classify.py --golden
	$(BIN)/python examples/classify.py

minilm: env
	$(BIN)/python examples/embed.py

# make llm ARGS="--prompt 'Once upon a time' --tokens 32"
llm: env
	@$(BIN)/python examples/llm.py $(ARGS)

llm-figures: env
	$(BIN)/python examples/llm_figures.py --output docs $(ARGS)

# Every program from Apple's compiler that is at hand: the M1's on m1, and the M4's on m4.
.PHONY: corpus apple-resnet
corpus: env
	$(BIN)/anesim corpus run $(ARGS)

apple-resnet: env
	$(BIN)/python examples/apple_resnet.py $(ARGS)

# Stock models from PyTorch, for docs/zoo.md. The exporters get an environment of their own.
.PHONY: zoo
zoo: env build/zoo-env/.installed
	build/zoo-env/bin/python examples/zoo/export.py build/zoo $(ARGS)
	$(BIN)/python examples/zoo/measure.py build/zoo $(or $(ARGS),--page docs/zoo.md)

build/zoo-env/.installed: examples/zoo/requirements.txt
	$(BIN)/python -m venv build/zoo-env
	build/zoo-env/bin/pip install --quiet --requirement $<
	touch $@

operators: env
	$(BIN)/python tests/compiler/onnx_cases.py


# Everything in docs/performance.md but ResNet-18. Run it on an idle machine.
.PHONY: bench
bench: env
	$(BIN)/anesim bench hardware simulation stock $(ARGS)

.PHONY: gallery bench-waves
gallery: env
	$(BIN)/python waveforms/make_gallery.py

bench-waves: env
	$(BIN)/python waveforms/benchmark.py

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
	test ! -d .venv/conda-meta \
	|| "$(CONDA)" install --quiet --prefix "$(CURDIR)/.venv" --override-channels --channel conda-forge iverilog=13 \
	|| echo "conda-forge gave no Icarus. Only make test needs it: install it with your system's packages." >&2
endif
	touch $@

.venv/.created: export CONDA_ALWAYS_YES = true
.venv/.created: export MAMBA_ALWAYS_YES = true

.venv/.installed: .venv/.created pyproject.toml
	$(BIN)/python -m pip install --quiet --editable ".[dev,plot,coreml,litex,cluster,examples]"
	touch $@

clean:
	rm -rf build dist .pytest_cache .mypy_cache .ruff_cache .import_linter_cache .hypothesis
