# Everything that is built goes under $(BUILD).

VERSION := 0.1.0
BUILD   ?= build
CFLAGS  ?= -O2 -g

WARNINGS := -Wall -Wextra -Wpedantic -Wshadow -Wconversion -Wformat=2 -Wundef -Wvla \
            -Wstrict-prototypes -Wmissing-prototypes -Wwrite-strings
INCLUDES := -D_GNU_SOURCE -DFK_VERSION='"$(VERSION)"' -I. -Ilib/include
COMPILE   = $(CC) -std=c11 -pthread $(INCLUDES) $(CPPFLAGS) $(WARNINGS) $(CFLAGS) -MMD -MP
LINK      = $(CC) -pthread $(CFLAGS) $(LDFLAGS)

REDIS_SOURCES   := $(wildcard lib/redis/*.c)
CORE_SOURCES    := $(filter-out $(REDIS_SOURCES),$(wildcard shm/*.c lib/*/*.c worker/*.c master/*.c))
GATEWAY_SOURCES := $(wildcard worker/gateway/*.c)
CLI_SOURCES     := $(wildcard master/cli/*.c)
SUPPORT_SOURCES := $(wildcard tests/support/*.c)

objects = $(patsubst %.c,$(BUILD)/obj/%.o,$(1))

CORE    := $(BUILD)/libfyke.a
REDIS   := $(BUILD)/libfyke-redis.a
GATEWAY := $(BUILD)/obj/gateway.a
SUPPORT := $(BUILD)/obj/support.a
LIBS    := -Wl,--as-needed -lhiredis -lcrypto -lbsd

EXAMPLES   := $(patsubst docs/%.c,$(BUILD)/%,$(wildcard docs/examples/*.c))
UNIT_TESTS := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/unit/*/*.c))
FIXTURES   := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/e2e/programs/*.c))

.PHONY: all unit clean
.SECONDARY:
.DELETE_ON_ERROR:

all: $(BUILD)/fyke $(EXAMPLES)

$(BUILD)/obj/%.o: %.c Makefile
	@mkdir -p $(@D)
	$(COMPILE) -c $< -o $@

$(CORE): $(call objects,$(CORE_SOURCES))
$(REDIS): $(call objects,$(REDIS_SOURCES))
$(GATEWAY): $(call objects,$(GATEWAY_SOURCES))
$(SUPPORT): $(call objects,$(SUPPORT_SOURCES))
$(CORE) $(REDIS) $(GATEWAY) $(SUPPORT):
	@mkdir -p $(@D) && rm -f $@
	$(AR) rcs $@ $^

$(BUILD)/fyke: $(call objects,$(CLI_SOURCES)) $(GATEWAY) $(REDIS) $(CORE)
	$(LINK) $^ $(LIBS) -o $@

$(BUILD)/examples/%: $(BUILD)/obj/docs/examples/%.o $(REDIS) $(CORE)
	@mkdir -p $(@D)
	$(LINK) $^ $(LIBS) -o $@

$(BUILD)/tests/%: $(BUILD)/obj/tests/%.o $(SUPPORT) $(GATEWAY) $(REDIS) $(CORE)
	@mkdir -p $(@D)
	$(LINK) $^ $(LIBS) -lcmocka -o $@

unit: $(UNIT_TESTS)
	@set -e; for test in $^; do echo $$test; $$test; done

clean:
	rm -rf $(BUILD)

-include $(shell find $(BUILD)/obj -name '*.d' 2>/dev/null)
