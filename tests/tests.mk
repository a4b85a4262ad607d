# The test targets, included by the Makefile. See docs/testing.md.

UNIT     ?= */*
MARKS    := not soak and not thorough
THREADED := buffer/trace_test loop/* pipeline/* net/*

SUPPORT    := $(BUILD)/obj/support.a
UNIT_TESTS := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/unit/*/*.c))
UNIT_LOGS  := $(patsubst %.c,$(BUILD)/%.log,$(wildcard $(UNIT:%=tests/unit/%.c)))
FIXTURES   := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/e2e/programs/*.c))
PRELOADS   := $(patsubst %.c,$(BUILD)/%.so,$(wildcard tests/e2e/preload/*.c))
SDK        := $(BUILD)/sdk/node_modules/.package-lock.json

# The tests mostly wait, so two files run on each core.
PYTEST         = $(PYTHON) -m pytest -q -n $$((2 * $$(nproc))) --dist loadfile -m '$(MARKS)'
GATEWAY_TESTS := $(wildcard $(patsubst %,tests/e2e/test_%.py,*gateway* *redis* check hits chaos))

SANITIZERS := -fsanitize=address,undefined -fno-sanitize-recover=all

.PHONY: test unit e2e soak thorough compat sanitize races coverage $(UNIT_LOGS)

test: unit
soak: MARKS := soak
soak: $(BUILD)/examples/postgres
thorough: MARKS := thorough
thorough: deb
test e2e soak thorough: all $(FIXTURES) $(PRELOADS) $(SDK)
	$(PYTEST) tests/e2e $(ARGS)

# The tests and fyke itself run whichever redis-server comes first in PATH.
compat: all $(FIXTURES) $(PRELOADS) $(SDK)
	$(if $(SERVERS),,$(error name the programs, as in SERVERS='/opt/6.2/redis-server valkey-server'))
	mkdir -p $(BUILD)/compat
	status=0; for server in $(SERVERS); do \
	    $$server --version && \
	    ln -sf "$$(realpath "$$(command -v $$server)")" $(BUILD)/compat/redis-server && \
	    PATH="$(abspath $(BUILD)/compat):$$PATH" $(PYTEST) $(GATEWAY_TESTS) $(ARGS) || status=1; \
	done; exit $$status

unit: $(UNIT_LOGS)
	$(if $^,,$(error no unit test matches UNIT=$(UNIT)))

$(UNIT_LOGS): %.log: %
	timeout --foreground 300 $(RUNNER) $< > $@ 2>&1 || { cat $@; exit 1; }
	echo "Passed $<"

sanitize: packages
	$(MAKE) test BUILD=$(BUILD)/asan CFLAGS='-O1 -g -Werror $(SANITIZERS)' SHARED= \
	    MARKS='$(MARKS) and not plain'

# It warns of fences, which fyke uses between processes only.
races: packages
	$(MAKE) unit BUILD=$(BUILD)/tsan CFLAGS='-O1 -g -fsanitize=thread -Wno-tsan' UNIT='$(THREADED)'

# Only as GNU C does gcc save the counts before an exec. A process that is killed, or that runs as
# another user, saves none. Saving them crashes when malloc fails, so that case is left out.
coverage: COVERED = $(BUILD)/coverage
coverage: packages
	mkdir -p $(COVERED)/report && find $(COVERED) -name '*.gcda' -delete
	$(MAKE) test BUILD=$(COVERED) CFLAGS='-O0 -std=gnu11 --coverage' \
	    SHARED= MARKS='$(MARKS) and not plain' PYTEST_ADDOPTS='-k "not malloc-ENOMEM"'
	gcovr $(COVERED)/obj --root . --filter '(shm|lib|worker|master)/' --print-summary \
	    --txt $(COVERED)/report/lines.txt --html-details $(COVERED)/report/index.html

# The tests' own code need not be fast, and optimising it would take as long as the library.
TEST_OBJECTS := $(call objects,$(filter tests/unit/% tests/support/% tests/e2e/%,$(SOURCES)))
$(TEST_OBJECTS): private SPEED = -O0
$(TEST_OBJECTS): private LTO =
$(TEST_OBJECTS): private HARDENING =

# Some tests look for their own file's name in a backtrace, whatever CFLAGS is.
$(TEST_OBJECTS): private COMPILE += -g

$(SUPPORT): $(call objects,$(wildcard tests/support/*.c))

# For tests/support/allocation.c. The linker cannot wrap a call that -flto has resolved.
WRAPPED := malloc calloc realloc reallocarray recallocarray strdup strndup fk__pool_alloc \
           fk_loop_spare_memory
$(UNIT_TESTS): WRAP = -Wl,-u,__wrap_malloc $(WRAPPED:%=-Wl,--wrap=%)

$(UNIT_TESTS) $(FIXTURES): $(BUILD)/%: $(BUILD)/obj/%.o $(SUPPORT) $(GATEWAY) $(REDIS) $(CORE)
	mkdir -p $(@D)
	$(LINK) -fno-lto $(WRAP) $^ $(LIBS) $(call libs_of,cmocka) -o $@

# Without CFLAGS: these run before a sanitizer has started.
$(PRELOADS): $(BUILD)/%.so: %.c $(BUILD)/flags
	mkdir -p $(@D)
	$(CC) $(LANGUAGE) $(INCLUDES) -O2 -g -shared -fPIC $< -o $@

$(SDK): tests/e2e/sdk/package.json tests/e2e/sdk/package-lock.json | packages
	mkdir -p $(BUILD)/sdk && cp $^ $(BUILD)/sdk
	cd $(BUILD)/sdk && npm ci --prefer-offline --ignore-scripts --no-audit --no-fund
