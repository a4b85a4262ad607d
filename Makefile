# make            the fyke command, the libraries and the examples
# make run        the same, then `fyke serve $(ARGS)`
# make test       the unit tests (make unit), then the end-to-end tests (make e2e)
# make sanitize   the same under AddressSanitizer and UndefinedBehaviorSanitizer
# make lint       every linter; make format rewrites the C sources in the project's style
# make bench      CPU per request, beside other servers
#
# Each first installs the Debian packages that it lacks, unless AUTO_INSTALL=no.
# Everything that is built goes under $(BUILD).

VERSION := 0.1.0
BUILD   ?= build
CFLAGS  ?= -O2 -g
PYTHON  ?= /usr/bin/python3

WARNINGS := -Wall -Wextra -Wpedantic -Wshadow -Wconversion -Wformat=2 -Wundef -Wvla \
            -Wstrict-prototypes -Wmissing-prototypes -Wwrite-strings
LANGUAGE := -std=c11 -D_GNU_SOURCE -DFK_VERSION='"$(VERSION)"' -I. -Ilib/include
LIBS     := -Wl,--as-needed -lhiredis -lcrypto -lbsd
COMPILE   = $(CC) -pthread $(LANGUAGE) $(CPPFLAGS) $(WARNINGS) $(CFLAGS) -MMD -MP
LINK      = $(CC) -pthread $(CFLAGS) $(LDFLAGS)

export BUILD CC CPPFLAGS PYTHON
export PYTHONPYCACHEPREFIX := $(abspath $(BUILD)/pycache)

REDIS_SOURCES   := $(wildcard lib/redis/*.c)
CORE_SOURCES    := $(filter-out $(REDIS_SOURCES),$(wildcard shm/*.c lib/*/*.c worker/*.c master/*.c))
GATEWAY_SOURCES := $(wildcard worker/gateway/*.c)
CLI_SOURCES     := $(wildcard master/cli/*.c)
SUPPORT_SOURCES := $(wildcard tests/support/*.c)

objects = $(patsubst %.c,$(BUILD)/obj/%.o,$(1))
files   = $(sort $(shell find $(wildcard shm lib worker master docs tests) -name '$(1)'))

CORE    := $(BUILD)/libfyke.a
REDIS   := $(BUILD)/libfyke-redis.a
GATEWAY := $(BUILD)/obj/gateway.a
SUPPORT := $(BUILD)/obj/support.a

EXAMPLES   := $(patsubst docs/%.c,$(BUILD)/%,$(wildcard docs/examples/*.c))
UNIT_TESTS := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/unit/*/*.c))
FIXTURES   := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/e2e/programs/*.c))
PEERS      := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/bench/peers/*.c))
NETTY_PEER := $(BUILD)/tests/bench/peers/NettyHello.class
SDK        := $(BUILD)/sdk/node_modules/.package-lock.json

SOURCES := $(call files,*.c)
HEADERS := $(call files,*.h)

.PHONY: all run clean packages test unit e2e sanitize lint lint-c lint-python lint-shell format bench
.DELETE_ON_ERROR:

all: $(BUILD)/fyke $(EXAMPLES)

run: all
	@exec $(BUILD)/fyke serve $(ARGS)

clean:
	rm -rf $(BUILD)

# Packages. One call serves all the goals, since two apt-gets cannot run side by side.

group = $(if $(filter $(2),$(MAKECMDGOALS)),$(1))

packages:
ifneq ($(AUTO_INSTALL),no)
	@.ci/packages build \
	    $(call group,test,test unit e2e sanitize lint lint-c $(UNIT_TESTS) $(SDK)) \
	    $(call group,lint,lint lint-% format) \
	    $(call group,bench,bench)
endif

# Building. A record's file changes only when its text does, which rebuilds what depends on it.

$(BUILD)/flags: export RECORD = $(COMPILE) $(LINK) $(LIBS)
$(BUILD)/sources: export RECORD = $(SOURCES)
$(BUILD)/flags $(BUILD)/sources: packages
	@mkdir -p $(@D)
	@echo "$$RECORD" | cmp -s - $@ || echo "$$RECORD" > $@

$(BUILD)/obj/%.o: %.c $(BUILD)/flags
	@mkdir -p $(@D)
	$(COMPILE) -c $< -o $@

$(CORE): $(call objects,$(CORE_SOURCES))
$(REDIS): $(call objects,$(REDIS_SOURCES))
$(GATEWAY): $(call objects,$(GATEWAY_SOURCES))
$(SUPPORT): $(call objects,$(SUPPORT_SOURCES))
$(CORE) $(REDIS) $(GATEWAY) $(SUPPORT): $(BUILD)/sources
	@mkdir -p $(@D) && rm -f $@
	$(AR) rcs $@ $(filter %.o,$^)

$(BUILD)/fyke: $(call objects,$(CLI_SOURCES)) $(GATEWAY) $(REDIS) $(CORE)
	$(LINK) $^ $(LIBS) -o $@

$(EXAMPLES): $(BUILD)/%: $(BUILD)/obj/docs/%.o $(REDIS) $(CORE)
	@mkdir -p $(@D)
	$(LINK) $^ $(LIBS) -o $@

$(UNIT_TESTS) $(FIXTURES): $(BUILD)/%: $(BUILD)/obj/%.o $(SUPPORT) $(GATEWAY) $(REDIS) $(CORE)
	@mkdir -p $(@D)
	$(LINK) $^ $(LIBS) -lcmocka -o $@

-include $(patsubst %.o,%.d,$(call objects,$(SOURCES)))

# Tests.

RUN_UNIT = @set -e; for test in $(UNIT_TESTS); do echo $$test; timeout --foreground 300 $$test; done
RUN_E2E  = $(PYTHON) -m pytest tests/e2e $(ARGS)

SANITIZERS := -fsanitize=address,undefined -fno-sanitize-recover=all

test: $(UNIT_TESTS) all $(FIXTURES) $(SDK)
	$(RUN_UNIT)
	$(RUN_E2E)

unit: $(UNIT_TESTS)
	$(RUN_UNIT)

e2e: all $(FIXTURES) $(SDK)
	$(RUN_E2E)

sanitize: packages
	$(MAKE) test BUILD=$(BUILD)/asan CFLAGS='-O1 -g -Werror $(SANITIZERS)'

$(SDK): tests/e2e/sdk/package.json tests/e2e/sdk/package-lock.json | packages
	@mkdir -p $(BUILD)/sdk && cp $^ $(BUILD)/sdk
	cd $(BUILD)/sdk && npm ci --prefer-offline --ignore-scripts --no-audit --no-fund

# Linters.

TIDIED := $(patsubst %,$(BUILD)/tidied/%,$(SOURCES))

lint: lint-c lint-python lint-shell

lint-c: $(TIDIED) | packages
	@clang-format --dry-run -Werror $(SOURCES) $(HEADERS)

$(TIDIED): $(BUILD)/tidied/%: % $(HEADERS) .clang-tidy | packages
	clang-tidy --quiet $< -- $(LANGUAGE) $(CPPFLAGS) -fno-caret-diagnostics
	@mkdir -p $(@D) && touch $@

lint-python: packages
	flake8 tests
	mypy --strict --cache-dir $(BUILD)/mypy tests/e2e/support $(wildcard tests/bench/*.py)

lint-shell: packages
	shellcheck .ci/* $(call files,*.sh)

format: packages
	@clang-format -i $(SOURCES) $(HEADERS)

# The benchmark.

NETTY_JARS = $(patsubst %,/usr/share/java/%.jar,jctools-core \
                 $(addprefix netty-,common buffer transport resolver codec codec-http))

bench $(NETTY_PEER): export CLASSPATH = $(subst $() ,:,$(abspath $(dir $(NETTY_PEER))) $(NETTY_JARS))

bench: all $(PEERS) $(NETTY_PEER)
	PYTHONPATH=tests/e2e $(PYTHON) tests/bench/compare.py $(ARGS)

$(PEERS): $(BUILD)/%: $(BUILD)/obj/%.o
	@mkdir -p $(@D)
	$(LINK) $^ -o $@

$(NETTY_PEER): $(BUILD)/%.class: %.java | packages
	@mkdir -p $(@D)
	javac -d $(@D) $<
