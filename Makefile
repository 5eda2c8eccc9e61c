# The short way to build, try and test Shardwright. Each target first installs what it lacks (see scripts/setup).

JOBS ?= $(shell getconf _NPROCESSORS_ONLN)
BENCHMARK_FLAGS ?=

SHARDWRIGHT := build/bin/shardwright
# With ccache, the wheel that the tests install takes what the build has compiled.
export CCACHE_BASEDIR := $(CURDIR)
export CCACHE_DIR := $(CURDIR)/.cache/ccache
export CCACHE_DEPEND := 1
# Without these, ccache keeps nothing that uses a precompiled header.
export CCACHE_SLOPPINESS := pch_defines,time_macros
# CMake passes the path of such a header with -Xclang, and that path differs between the build and the wheel.
export CCACHE_IGNOREOPTIONS := -Xclang
export SHARDWRIGHT_CACHE ?= $(CURDIR)/.cache/executables
export CMAKE_GENERATOR := Ninja
# This Clang compiles the project much faster than GCC, and clang-tidy can read its precompiled headers. Only targets
# that come after its installation look for it: a make that started earlier would hand `c++` down.
ifeq ($(origin CXX),default)
all quick build-tests wheel: export CXX = $(if $(shell command -v clang++-22),clang++-22,c++)
endif
export CMAKE_CXX_COMPILER_LAUNCHER = $(shell command -v ccache)
CONFIGURE := cmake -S . -B build --log-level=WARNING
WITH_TESTS := -DSHARDWRIGHT_BUILD_TESTS=ON -DSHARDWRIGHT_BUILD_PYTHON=ON -DPython_EXECUTABLE=$(CURDIR)/.deps/venv/bin/python
BUILD := cmake --build build --parallel $(JOBS)
CTEST := ctest --test-dir build --parallel $(JOBS) --output-on-failure --no-tests=error
PYTEST := .deps/venv/bin/python -m pytest
# Most of a small test is XLA making fast machine code. These ask for plain code, and `test-full` runs all again without.
QUICK_XLA := XLA_FLAGS="--xla_backend_optimization_level=0 --xla_cpu_use_fusion_emitters=false \
  --xla_cpu_parallel_codegen_split_count=1"
PHASE := scripts/phase
WITH_TORCH := env PYTHONPATH=.:build/python:.deps/torch-models .deps/torchrec/bin/python

.PHONY: all demo quick test test-full test-firefox test-sanitizers lint format docs libtpu cuda hardware-report wheel clean
.PHONY: test-torch torch-tests-if-installed benchmark-torch benchmark-serving
.PHONY: build-tools test-tools viewer-tools lint-tools sanitizer-tools
.PHONY: libtpu-if-offered build-tests cpp-tests python-tests full-tests
.PHONY: benchmark benchmark-checkpoints benchmark-data benchmark-eager benchmark-planning benchmark-python benchmark-viewer screenshot
.PHONY: benchmark-cost-model benchmark-precision benchmark-sparsecore benchmark-start-up benchmark-large-tables benchmark-retrieval

all: build-tools
	@test -f build/build.ninja || $(CONFIGURE)
	@$(PHASE) "build the command" $(BUILD) --target shardwright_cli

demo: all
	$(SHARDWRIGHT) compile configs/models/quickstart.json --cluster cpu:8 -o build/demo
	python3 examples/make_clicks.py build/clicks
	$(SHARDWRIGHT) train build/demo --data build/clicks/train.csv --eval build/clicks/test.csv --shuffle

quick: test-tools
	@grep -qsx SHARDWRIGHT_BUILD_TESTS:BOOL=ON build/CMakeCache.txt || $(CONFIGURE) $(WITH_TESTS)
	@$(QUICK_XLA) .deps/venv/bin/python scripts/quick.py --jobs $(JOBS) "$(FOLDER)"

# Each phase starts as soon as it can: the downloads during the build, and the linters and the wheel during the tests.
test:
	@$(PHASE) --report $(MAKE) --no-print-directory --jobs lint torch-tests-if-installed

test-full: sanitizer-tools
	@$(PHASE) --report $(MAKE) --no-print-directory --jobs full-tests

cpp-tests: build-tests
	@$(QUICK_XLA) $(PHASE) "C++ tests" $(CTEST)

python-tests: cpp-tests wheel viewer-tools libtpu-if-offered
	@$(QUICK_XLA) $(PHASE) "Python tests" $(PYTEST) -m "not full" --numprocesses $(JOBS)

# PyTorch is 5 GB and takes minutes to install, so `make test` runs its tests only where it is there already.
torch-tests-if-installed: python-tests
	@if test -f .deps/torchrec/installed.txt; then $(MAKE) --no-print-directory --old-file=build-tests test-torch; fi

test-torch: build-tests
	@$(PHASE) "install PyTorch" scripts/setup torchrec torch-models
	@$(QUICK_XLA) $(PHASE) "PyTorch's tests" $(WITH_TORCH) -m pytest tests/torch -m "not full" --numprocesses $(JOBS)

# The models' twins run in the benchmark's environment, which has JAX. pytest goes last, and names each test it skipped.
full-tests: lint python-tests
	@$(MAKE) --no-print-directory test-sanitizers
	@$(PHASE) "install JAX" scripts/setup benchmark
	@$(PHASE) "install TensorFlow" scripts/setup readers
	@$(PHASE) "install GPU compiler" scripts/setup cuda-compiler
	@$(PHASE) "build the benchmarks" $(BUILD) --target shardwright_eager_benchmark shardwright_read_benchmark
	@SHARDWRIGHT_RANDOM_CASES=300 $(PHASE) "full C++ tests" $(CTEST)
	@for set in baseline avx2; do SHARDWRIGHT_KERNELS=$$set SHARDWRIGHT_RANDOM_CASES=100 $(QUICK_XLA) \
	  $(PHASE) "random plans, $$set" $(CTEST) -R 'RandomPlan\.|WithoutKernels' || exit; done
	@$(MAKE) --no-print-directory test-firefox
	@$(MAKE) --no-print-directory test-torch
	@$(PHASE) "PyTorch's libraries" scripts/without-network $(WITH_TORCH) -m pytest tests/torch -m full
	@$(PHASE) "full Python tests" $(PYTEST) --no-fold-skipped

test-firefox: wheel viewer-tools
	@$(PHASE) "install Firefox" scripts/setup firefox
	@SHARDWRIGHT_BROWSER=firefox $(QUICK_XLA) $(PHASE) "tests in Firefox" $(PYTEST) -k firefox --numprocesses $(JOBS)

test-sanitizers: sanitizer-tools
	@$(MAKE) --no-print-directory build-tests
	@$(PHASE) "build with sanitizers" $(BUILD) --target shardwright_address_tests shardwright_thread_tests
	@$(PHASE) AddressSanitizer build/bin/shardwright_address_tests --gtest_brief=1
	@$(PHASE) ThreadSanitizer build/bin/shardwright_thread_tests --gtest_brief=1
	@$(PHASE) "fuzz requests and files" $(BUILD) --target shardwright_fuzz

# The tests install it. Its build tools come from the tests' environment.
wheel: build-tests
	@$(PHASE) wheel .deps/venv/bin/python -m pip wheel . --quiet --disable-pip-version-check --no-deps \
	  --no-build-isolation --config-settings build-dir=build-wheel --wheel-dir build-wheel/dist

# clang-tidy takes its flags from the build, and skips the folders that the build did not recompile. Beside the tests,
# the linters take the time that those leave idle.
lint: build-tests lint-tools
	@$(PHASE) lint nice scripts/lint --jobs $(JOBS)

format:
	@scripts/setup lint
	scripts/lint --format

# The op reference and the ops' part of the schema.
docs: build-tests
	build/bin/shardwright_op_reference . write

benchmark-eager: build-tests
	$(BUILD) --target shardwright_eager_benchmark
	@scripts/setup benchmark
	.deps/benchmark/bin/python -m benchmarks.eager_ops $(BENCHMARK_FLAGS)

screenshot: all
	@scripts/setup test
	.deps/venv/bin/python -m benchmarks.screenshot docs/viewer.png

benchmark-viewer: all
	@scripts/setup test
	.deps/venv/bin/python -m benchmarks.viewer $(BENCHMARK_FLAGS)

benchmark-python: build-tests
	PYTHONPATH=build/python .deps/venv/bin/python -m benchmarks.from_python $(BENCHMARK_FLAGS)

benchmark-sparsecore: build-tests
	.deps/venv/bin/python -m benchmarks.sparsecore $(BENCHMARK_FLAGS)

benchmark-checkpoints: all
	python3 -m benchmarks.checkpoints $(BENCHMARK_FLAGS)

benchmark-large-tables: all
	@scripts/setup benchmark torchrec
	.deps/benchmark/bin/python -m benchmarks.large_tables $(BENCHMARK_FLAGS)

benchmark-retrieval: all
	@scripts/setup benchmark torchrec
	.deps/benchmark/bin/python -m benchmarks.retrieval $(BENCHMARK_FLAGS)

benchmark-serving: all
	@scripts/setup serving
	.deps/serving/bin/python -m benchmarks.serving $(BENCHMARK_FLAGS)

# DeepCTR-Torch asks the network when it is imported.
benchmark-torch: build-tests
	@scripts/setup torchrec torch-models
	scripts/without-network $(WITH_TORCH) -m benchmarks.torch_models $(BENCHMARK_FLAGS)

benchmark-data: build-tests
	$(BUILD) --target shardwright_read_benchmark
	@scripts/setup readers
	.deps/readers/bin/python -m benchmarks.reading $(BENCHMARK_FLAGS)

benchmark: build-tests
	$(BUILD) --target shardwright_table_limit
	@scripts/setup benchmark torchrec
	.deps/benchmark/bin/python -m benchmarks.step_time $(BENCHMARK_FLAGS)

benchmark-cost-model benchmark-precision benchmark-start-up: benchmark-%: all
	@scripts/setup benchmark
	.deps/benchmark/bin/python -m benchmarks.$(subst -,_,$*) $(BENCHMARK_FLAGS)

# The comparison with the targets' compilers takes long, and is asked for with BENCHMARK_FLAGS="--parts memory".
benchmark-planning: all
	@scripts/setup torchrec $(if $(filter memory,$(BENCHMARK_FLAGS)),cuda-compiler)
	python3 -m benchmarks.planning $(BENCHMARK_FLAGS)

# A machine without a GPU gets only the compiler, which is all that `check` needs.
cuda:
	@scripts/setup $(if $(wildcard /dev/nvidiactl /dev/dxg),cuda,cuda-compiler)

hardware-report: all
	@test -n "$(CLUSTER)" || { echo "name this machine's devices, as in: make hardware-report CLUSTER=h100:8" >&2; exit 2; }
	python3 -m benchmarks.hardware_report "$(CLUSTER)" $(BENCHMARK_FLAGS)

libtpu:
	@scripts/setup libtpu

# Not every package index has it. pytest lists the tests that it then skips.
libtpu-if-offered: build-tools
	@$(PHASE) "install libtpu" sh -c 'scripts/setup libtpu || \
	  echo "setup: libtpu could not be installed, so the tests of the TPU compiler are skipped" >&2'

# A target of its own, since make looks for the compiler and ccache before it runs the first line of a recipe.
build-tools:
	@$(PHASE) "install build tools" scripts/setup build

# Only one apt-get can run at a time, so each of these waits for the one before.
test-tools: build-tools
	@$(PHASE) "install test tools" scripts/setup test

# This comes before any build, since it may bring a newer C library, with which precompiled headers no longer agree.
sanitizer-tools: build-tools
	@$(PHASE) "install sanitizers" scripts/setup sanitizers

viewer-tools: test-tools
	@$(PHASE) "install viewer tools" scripts/setup viewer

lint-tools: viewer-tools
	@$(PHASE) "install linters" scripts/setup lint

# The command comes first, since it can be built while the tests' tools are installed.
build-tests: all test-tools
	@$(CONFIGURE) $(WITH_TESTS)
	@$(PHASE) "build the tests" $(BUILD)

# Downloads stay in .deps.
clean:
	rm -rf build build-wheel
