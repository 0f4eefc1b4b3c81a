# Each target sets up what it needs in a virtual environment inside this folder.
PYTHON ?= python3
NEWEST_PYTHON ?= python3.13
BIN := .venv/bin
NEWEST := .venv-newest/bin
BUILD_INPUTS := pyproject.toml setup.py $(wildcard phylojax/_engine/native/*.h phylojax/_engine/native/*.cpp)
EXAMPLES := phylojax/_io/examples
PARALLEL := -n auto --maxprocesses 4 --dist loadfile
# Tests spend most of their time compiling, and little running. The other targets optimise in full.
QUICK_XLA := XLA_FLAGS='--xla_backend_optimization_level=1 --xla_cpu_use_fusion_emitters=false \
	--xla_llvm_disable_expensive_passes=true --xla_cpu_parallel_codegen_split_count=1'

.PHONY: demo docs test test-slow test-notebooks test-newest test-install gpu verify bench bench-dp bench-bayes bench-fits bench-fossils bench-inputs bench-outbreaks bench-profiles bench-reading bench-scale bench-search bench-selection bench-structures bench-topologies clean

demo: .venv/installed
	$(BIN)/phylojax fit $(EXAMPLES)/primates.fasta --tree $(EXAMPLES)/primates.nwk --model GTR+G4

test: .venv/test-tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(QUICK_XLA) $(BIN)/pytest $(PARALLEL)

test-slow: .venv/test-tools
	$(QUICK_XLA) $(BIN)/pytest $(PARALLEL) -m 'slow and not verify'

test-notebooks: .venv/test-tools
	$(BIN)/pytest -n 2 -m notebook tests/test_notebooks.py

docs: .venv/test-tools
	$(BIN)/mkdocs build --strict

# The engines on the newest JAX, which needs Python 3.12 or later.
test-newest:
	$(NEWEST_PYTHON) -m venv .venv-newest
	$(NEWEST)/pip install --quiet --upgrade jax jaxlib --editable '.[test]'
	$(NEWEST)/python -c 'import jax; print("JAX", jax.__version__)'
	$(NEWEST)/pytest $(PARALLEL) tests/dp tests/engine tests/likelihood tests/fit \
		tests/trees tests/bayes/test_phylo.py tests/bayes/test_sampling.py tests/bayes/test_resuming.py

# In clean environments: a wheel built from the source archive, and a git URL without a compiler.
test-install: .venv/test-tools
	$(BIN)/pytest -m 'install and not verify' tests/test_install.py

# On a machine with an NVIDIA GPU and nvcc: the parity tests of both GPU engines, and their times.
gpu:
	$(PYTHON) -m venv .venv-gpu
	PHYLOJAX_CUDA=1 .venv-gpu/bin/pip install --quiet 'jax[cuda13]' --editable '.[test]'
	.venv-gpu/bin/python -c 'import jax; assert jax.default_backend() == "gpu", "JAX finds no GPU"'
	PHYLOJAX_TEST_ENGINES='jax cuda' .venv-gpu/bin/pytest -m '' tests/engine/test_cuda.py \
		tests/engine/test_contract.py tests/likelihood/test_reference.py \
		tests/likelihood/test_inputs.py tests/likelihood/test_batch.py
	.venv-gpu/bin/python benchmarks/scale.py engines

# Long statistical checks, and the other ways to install.
verify: .venv/test-tools
	$(BIN)/pytest -n 2 -m verify -rP

bench: .venv/installed
	$(BIN)/python benchmarks/speed.py $(ARGS)

bench-bayes: .venv/installed
	$(BIN)/python benchmarks/bayes.py $(ARGS)

bench-dp: .venv/test-tools
	$(BIN)/python benchmarks/alignment.py
	$(BIN)/python benchmarks/hmm.py

bench-fits: .venv/installed
	$(BIN)/python benchmarks/fits.py $(ARGS)

bench-fossils: .venv/installed
	$(BIN)/python benchmarks/fossils.py $(ARGS)

bench-outbreaks: .venv/installed
	$(BIN)/python benchmarks/outbreaks.py $(ARGS)

bench-inputs: .venv/installed
	$(BIN)/python benchmarks/inputs.py $(ARGS)

bench-profiles: .venv/installed
	$(BIN)/python benchmarks/profiles.py $(ARGS)

bench-reading: .venv/test-tools
	$(BIN)/python benchmarks/reading.py $(ARGS)

bench-scale: .venv/installed
	$(BIN)/python benchmarks/scale.py $(ARGS)

bench-search: .venv/installed
	$(BIN)/python benchmarks/search.py $(ARGS)

bench-selection: .venv/installed
	$(BIN)/python benchmarks/selection.py $(ARGS)

bench-structures: .venv/installed
	$(BIN)/python benchmarks/structures.py $(ARGS)

bench-topologies: .venv/installed
	$(BIN)/python benchmarks/topologies.py $(ARGS)

clean:
	rm -rf .venv .venv-newest .venv-gpu build dist site *.egg-info phylojax/_engine/*/*.so

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: $(BUILD_INPUTS) | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/test-tools: .venv/installed
	$(BIN)/python -c 'import tomllib; print(*tomllib.load(open("pyproject.toml", "rb"))["project"]["optional-dependencies"]["test"], sep="\n")' > $@.txt
	$(BIN)/pip install --quiet --requirement $@.txt
	touch $@
