# Every target first installs what it needs and lacks: Debian packages, and Python ones in .venv.
#
#   make demo [DATA=dir]   start a daemon, then stream and decode an epoch
#   make build             build/release/emlio, libemlio, and `import emlio` in .venv
#   make test [ARGS=...]   every test; with ARGS, which go to pytest, not tests/frameworks
#   make test-peers [ARGS=...]  the tests that run beside PyTorch, DALI and the frameworks
#   make quick [ARGS=...]  a short tier that touches every area, in under a minute
#   make lint              clang-format, clang-tidy, ruff and mypy
#   make format            rewrite the sources as the formatters want them
#   make sanitize [CASES=n]  the C tests and the command under ASan, UBSan and TSan
#   make kernels [ONLY=...]  a table of each kernel's time with each instruction set
#   make arm64 [ONLY=...]  the kernels and their tests, cross-compiled and run under qemu-user
#   make wheel             dist/emlio-*.whl, with every library that it needs inside
#   make peers             PyTorch, DALI and the frameworks in build/peers (needs micromamba)
#   make bench [ARGS=...]  the benchmarks
#   make evaluation ARGS=… the paper's experiments
#   make fuzz [SECONDS=60] [TARGETS=...]  the parsers under libFuzzer
#   make faults [RUNS=1000] [SEED=0] [ARGS=...]  jobs under seeded faults
#   make clean

JOBS ?= $(shell nproc)
VENV := $(CURDIR)/.venv/bin

C_FILES = $(shell find $(wildcard include src python tests examples bench) -name '*.[ch]')
WERROR := -DEMLIO_WERROR=$(if $(CI),ON,OFF)
RELEASE := build/release $(WERROR) -DEMLIO_PYTHON=ON -DPython_EXECUTABLE=$(VENV)/python
SANITIZED := $(WERROR) -DEMLIO_TESTS=ON -DCMAKE_BUILD_TYPE=Debug -DCMAKE_C_FLAGS=-O1
# Reports need only line numbers, and nobody debugs in CI.
SANITIZED += $(if $(CI),-DCMAKE_C_FLAGS_DEBUG=-g1)
CTEST := ctest --output-on-failure --no-tests=error -j $(JOBS) --test-dir
WORKERS = -n $(1) --maxprocesses 8 --dist loadgroup
# The tests spend much of their time waiting.
SPREAD := $(call WORKERS,$(shell echo $$(($(JOBS) + 1))))
# Older sanitizer runtimes cannot start under the address randomisation of newer kernels.
FIXED_ADDRESSES = $(shell setarch -R true 2>/dev/null && echo setarch -R)

export CMAKE_BUILD_PARALLEL_LEVEL := $(JOBS)

.PHONY: build build-tests demo test test-peers quick lint format sanitize kernels arm64 wheel fuzz faults peers bench evaluation clean
.NOTPARALLEL:

build:
	@scripts/setup build
	@scripts/build all $(RELEASE)

build-tests:
	@scripts/setup build quick test wheel
	@scripts/build "all tests/all" $(RELEASE) -DEMLIO_TESTS=ON

demo: build
	@$(if $(DATA),,scripts/setup demo)
	@PATH="$(VENV):$$PATH" python examples/demo.py $(if $(DATA),"$(DATA)")

test: build-tests
	@if command -v micromamba >/dev/null; then scripts/peers && scripts/servers; fi
	$(CTEST) build/release
	.venv/bin/pytest $(if $(ARGS),$(ARGS),$(SPREAD))
	$(if $(ARGS),,@scripts/test-peers)

test-peers: build-tests
	@if command -v micromamba >/dev/null; then scripts/peers; fi
	@scripts/test-peers $(ARGS)

quick:
	@scripts/setup build quick
	@scripts/build "all tests/all" $(RELEASE) -DEMLIO_TESTS=ON
	$(CTEST) build/release -LE slow
	.venv/bin/pytest -q -m "not slow" --cases 1 $(call WORKERS,$(shell echo $$((2 * $(JOBS))))) \
	    $$(grep -v '^#' tests/quick.txt) $(ARGS)

lint:
	@scripts/setup build lint
	@scripts/build "" $(RELEASE) -DEMLIO_TESTS=ON
	@echo clang-format; clang-format --dry-run --Werror $(C_FILES)
	.venv/bin/ruff check
	.venv/bin/ruff format --check
	.venv/bin/mypy
	@echo clang-tidy; scripts/tidy $(JOBS) $(filter %.c,$(C_FILES))

format:
	@scripts/setup build lint
	@clang-format -i $(C_FILES)
	.venv/bin/ruff check --quiet --select I --fix
	.venv/bin/ruff format

sanitize: build-tests
	@scripts/build "emlio_cli tests/all" build/asan $(SANITIZED) -DEMLIO_SANITIZE=address,undefined
	$(FIXED_ADDRESSES) $(CTEST) build/asan
	EMLIO_BINARY=build/asan/emlio ASAN_OPTIONS=exitcode=99 UBSAN_OPTIONS=exitcode=99 \
	    $(FIXED_ADDRESSES) .venv/bin/pytest -q \
	    -m "(sanitized or daemon) and not slow and not unsanitized" \
	    $(call WORKERS,$(JOBS)) $(if $(CASES),--cases $(CASES))
	@scripts/build "emlio_cli tests/all" build/tsan $(SANITIZED) -DEMLIO_SANITIZE=thread
	$(FIXED_ADDRESSES) $(CTEST) build/tsan -LE single-threaded
	EMLIO_BINARY=build/tsan/emlio $(FIXED_ADDRESSES) .venv/bin/pytest -q -m racing

kernels:
	@scripts/setup build quick
	@scripts/build test_kernels $(RELEASE) -DEMLIO_TESTS=ON
	@build/release/tests/test_kernels --bench $(if $(ONLY),'$(ONLY)')

arm64:
	@scripts/setup build arm64
	@scripts/build "$(or $(ONLY),tests/all)" build/arm64 $(WERROR) -DEMLIO_TESTS=ON \
	    -DCMAKE_BUILD_TYPE=Release -DCMAKE_C_FLAGS_RELEASE=-O2 --toolchain cmake/arm64.cmake
	$(CTEST) build/arm64 $(if $(ONLY),-R "$$(echo $(ONLY) | tr ' ' '|')")

wheel:
	@scripts/setup build wheel
	@PATH="$(VENV):$$PATH" python scripts/wheel/build.py dist

peers:
	@scripts/peers

SECONDS ?= 60
fuzz: build-tests
	@scripts/fuzz $(SECONDS) $(TARGETS)

faults: build-tests
	.venv/bin/python tests/faults $(if $(RUNS),--runs $(RUNS)) $(if $(SEED),--seed $(SEED)) $(ARGS)

evaluation: override ARGS := --within evaluation --json build/evaluation/results.json --resume \
    --plots build/evaluation $(ARGS)
bench evaluation: build peers
	@scripts/setup bench
	@scripts/servers
	PYTHONPATH="$(CURDIR)/python" build/peers/bin/python -m bench $(ARGS)

# Keeps .venv and the programs under build/ that are slow to fetch.
clean:
	rm -rf $(addprefix build/,release asan tsan arm64 fuzz fuzz-short tidy) dist python/emlio/*.so
