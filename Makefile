# make            the fyke command, the libraries and the examples
# make run        the command, then `fyke serve $(ARGS)` with the dashboard on
# make install    the command, its service, the library and the manual, under $(DESTDIR)$(PREFIX)
# make uninstall  removes them again
# make deb        Debian packages of the same, in $(BUILD)/deb
# make test       the unit tests (make unit), then the end-to-end tests (make e2e)
# make sanitize   the same under AddressSanitizer and UndefinedBehaviorSanitizer
# make races      the threaded unit tests under ThreadSanitizer
# make coverage   the lines that make test does not reach, in $(BUILD)/coverage/report/
# make model      the protocols of sharing and of shards, checked by Spin
# make fuzz       each fuzzer, for $(FUZZ_SECONDS) seconds
# make soak       the long end-to-end tests, which the targets above leave out
# make thorough   the end-to-end tests that need a scanner, a browser or make deb, likewise left out
# make compat     the gateway's tests, on each Redis or Valkey program in $(SERVERS)
# make lint       every linter; make format rewrites the C sources in the project's style
# make reference  docs/options.md and docs/fyke.conf, from the option table
# make abi        lib/abi.txt, the record of the libraries' binary interface
# make bench      CPU per request, beside other servers
#
# Each first installs the Debian packages that it lacks, unless AUTO_INSTALL=no.
# Everything that is built goes under $(BUILD), using every core. V=1 shows the commands, and
# WERROR=-Werror makes warnings errors. docs/testing.md shows how to build for another machine.

VERSION := 0.2.0
BUILD   ?= build
CFLAGS  ?= -g $(SPEED) $(LTO) $(HARDENING)
LDFLAGS ?= -Wl,-z,relro,-z,now
PYTHON  ?= /usr/bin/python3

# With CC and AR, these describe another machine. RUNNER is put before a program that was built.
PKG_CONFIG ?= pkg-config
NM         ?= nm
OBJCOPY    ?= objcopy
RUNNER     ?=

# gcc's SLP vectorizer loads two fields that were just stored one by one, which stalls the CPU.
SPEED := -O3 -fno-plt -fno-tree-slp-vectorize

# On x86, gcc causes the same stall by copying structs 16 bytes at a time, and it zeroes them with
# `rep stos`, which is slow to start. These flags stop both.
ifneq ($(if $(findstring clang,$(CC)),,$(filter x86_64-%,$(shell $(CC) -dumpmachine))),)
SPEED += -mtune-ctrl=^sse_unaligned_load_optimal -mstringop-strategy=libcall
endif

# The objects hold machine code too, for what is linked without LTO. Only gcc can do that.
LTO       := $(if $(findstring clang,$(CC)),,-flto=auto -ffat-lto-objects)
HARDENING := -D_FORTIFY_SOURCE=2 -fstack-protector-strong -fstack-clash-protection

WARNINGS := -Wall -Wextra -Wpedantic -Wshadow -Wconversion -Wformat=2 -Wundef -Wvla \
            -Wstrict-prototypes -Wmissing-prototypes -Wwrite-strings
LANGUAGE  = -std=c11 -D_GNU_SOURCE -DFK_VERSION='"$(VERSION)"' -I. -Ilib/include
COMPILE   = $(CC) -pthread $(LANGUAGE) $(CPPFLAGS) $(INCLUDES) $(WARNINGS) $(WERROR) $(CFLAGS) -MMD -MP
LINK      = $(CC) -pthread $(CFLAGS) $(LDFLAGS)

# The dependencies' headers are not held to our warnings. hiredis's are named with their folder.
includes_of = $(patsubst -I%,-isystem %, \
                  $(filter-out %/hiredis,$(shell $(PKG_CONFIG) --cflags-only-I $(1))))
libs_of     = $(strip $(shell $(PKG_CONFIG) --libs $(1)))

# Each is computed once, by the first recipe that uses it: by then `packages` has installed them.
DEPENDENCIES := hiredis libssl libcrypto inih libbsd zlib libnghttp2 libsodium liburing
INCLUDES        = $(eval INCLUDES := $(call includes_of,$(DEPENDENCIES)))$(INCLUDES)
DEPENDENCY_LIBS = $(eval DEPENDENCY_LIBS := $(call libs_of,$(DEPENDENCIES)))$(DEPENDENCY_LIBS)
LIBS            = -Wl,--as-needed $(DEPENDENCY_LIBS)

export BUILD CC CXX CPPFLAGS PKG_CONFIG PYTHON
export PYTHONPYCACHEPREFIX := $(abspath $(BUILD)/pycache)

REDIS_SOURCES   := $(wildcard lib/redis/*.c)
GATEWAY_SOURCES := $(wildcard worker/gateway/*/*.c worker/gateway/*/*/*.c)
CLI_SOURCES     := $(wildcard master/cli/*.c)
CORE_SOURCES    := $(filter-out $(REDIS_SOURCES) $(CLI_SOURCES), \
                       $(wildcard shm/*.c lib/*/*.c worker/*.c worker/admin/*.c master/*.c master/*/*.c))

# What needs zlib, nghttp2 or libsodium has a shared library of its own, which a program loads only
# if it uses it.
OPTIONAL         := fyke-zlib fyke-nghttp2 fyke-sodium
ZLIB_SOURCES     := lib/web/compressor.c lib/web/decompressor.c lib/websocket/deflate.c
NGHTTP2_SOURCES  := $(wildcard lib/http2/*.c)
SODIUM_SOURCES   := lib/shard/key.c
OPTIONAL_SOURCES := $(ZLIB_SOURCES) $(NGHTTP2_SOURCES) $(SODIUM_SOURCES)

objects     = $(patsubst %.c,$(BUILD)/obj/%.o,$(1))
pic_objects = $(patsubst %.c,$(BUILD)/pic/%.o,$(1))
shared      = $(patsubst %,$(BUILD)/lib%.so.$(VERSION),$(1))
files       = $(sort $(shell find $(wildcard shm lib worker master docs tests) -name '$(1)'))

SOURCES := $(call files,*.c)
HEADERS := $(call files,*.h)

CORE     := $(BUILD)/libfyke.a
REDIS    := $(BUILD)/libfyke-redis.a
GATEWAY  := $(BUILD)/obj/gateway.a
SHARED   := $(call shared,fyke fyke-redis $(OPTIONAL))
EXAMPLES := $(patsubst docs/%.c,$(BUILD)/%,$(wildcard docs/examples/*.c))

# Until 1.0 a minor release may break the binary interface, so the soname has both numbers.
ABI := $(basename $(VERSION))

# A sub-make shares its parent's jobs, and nothing can run beside `clean`.
ifeq ($(MAKELEVEL)$(filter clean,$(MAKECMDGOALS)),0)
MAKEFLAGS += -j$(shell nproc)
endif
MAKEFLAGS += --no-print-directory

ifneq ($(V),1)
.SILENT:
endif
.DELETE_ON_ERROR:
.PHONY: all run reference abi clean packages

all: $(BUILD)/fyke $(EXAMPLES) $(SHARED)

# A server on another address gets a free port for its dashboard. A configuration file has its say.
ifeq ($(FYKE_CONFIG)$(findstring --config,$(ARGS)),)
run: export FYKE_ADMIN ?= 127.0.0.1:$(if $(FYKE_LISTEN)$(findstring --listen,$(ARGS)),0,8078)
endif
run: $(BUILD)/fyke
	exec $< serve $(ARGS)

reference: $(BUILD)/fyke
	$(PYTHON) -I tests/e2e/support/reference.py $<

abi: $(call shared,fyke fyke-redis $(OPTIONAL))
	$(PYTHON) -I tests/e2e/support/abi.py lib/abi.txt lib/include $^

clean:
	rm -rf $(BUILD)

# Packages. One call serves all the goals, since two apt-gets cannot run side by side.

group = $(if $(filter $(2),$(MAKECMDGOALS)),$(1))

packages:
ifneq ($(AUTO_INSTALL),no)
	.ci/packages build \
	    $(if $(filter-out run install% reference abi $(BUILD)/fyke,$(or $(MAKECMDGOALS),all)),examples) \
	    $(call group,run,run test e2e soak thorough compat sanitize coverage) \
	    $(call group,unit,test unit e2e soak thorough compat sanitize races coverage lint lint-c \
	                       $(BUILD)/tests/%) \
	    $(call group,e2e,test e2e soak thorough compat sanitize coverage $(SDK)) \
	    $(call group,thorough,thorough) \
	    $(call group,soak,soak) \
	    $(call group,libpq,soak lint lint-c $(BUILD)/examples/postgres) \
	    $(call group,coverage,coverage) \
	    $(call group,deb,deb thorough) \
	    $(call group,model,model) \
	    $(call group,fuzz,fuzz lint lint-c) \
	    $(call group,lint,lint lint-% format) \
	    $(call group,peers,lint lint-c bench) \
	    $(call group,bench,bench)
endif

# Building. A record's file changes only when its text does, which rebuilds what depends on it.

print_record  = echo '$(subst ','\'',$(RECORD))'
update_record = mkdir -p $(@D) && $(print_record) | cmp -s - $@ || { $(print_record) > $@; $(1) }

$(BUILD)/flags: RECORD = $(COMPILE) $(LINK) $(LIBS)
$(BUILD)/flags: packages
	$(call update_record,echo "Compiling into $(BUILD)/";)

$(BUILD)/sources: RECORD = $(SOURCES)
$(BUILD)/sources: packages
	$(call update_record)

$(BUILD)/obj/%.o: %.c $(BUILD)/flags
	mkdir -p $(@D)
	$(COMPILE) -c $< -o $@

$(BUILD)/%.a: $(BUILD)/sources
	mkdir -p $(@D) && rm -f $@
	$(AR) rcs $@ $(filter %.o,$^)

$(CORE): $(call objects,$(CORE_SOURCES))
$(REDIS): $(call objects,$(REDIS_SOURCES))
$(GATEWAY): $(call objects,$(GATEWAY_SOURCES))

$(BUILD)/fyke: $(call objects,$(CLI_SOURCES)) $(GATEWAY) $(REDIS) $(CORE)
	$(LINK) $^ $(LIBS) -o $@
	echo "Built $@"

# A link with LTO takes seconds, so of the examples only those that are benchmarked get it.
$(filter-out %/echo %/hello %/kv %/reverse-proxy %/ws-echo,$(EXAMPLES)): private LINK += -fno-lto

$(EXAMPLES): $(BUILD)/%: $(BUILD)/obj/docs/%.o $(REDIS) $(CORE)
	mkdir -p $(@D)
	$(LINK) $(filter %.o,$^) $(filter %.a,$^) $(LIBS) -o $@

$(BUILD)/examples/kv: $(call objects,$(wildcard docs/examples/kv/*.c))
$(BUILD)/examples/notes: private LIBS += $(call libs_of,jansson)

# What protoc-c generates for grpc-greeter is not held to this project's warnings or linters.
GREETER := $(BUILD)/generated/greeter.pb-c
$(GREETER).c $(GREETER).h &: docs/examples/greeter.proto | packages
	mkdir -p $(@D)
	protoc-c --proto_path=$(<D) --c_out=$(@D) $<

$(GREETER).o: $(GREETER).c $(BUILD)/flags
	$(CC) $(CPPFLAGS) $(INCLUDES) $(CFLAGS) -c $< -o $@

$(call objects,docs/examples/grpc-greeter.c): $(GREETER).h
$(addprefix $(BUILD)/,obj/docs/examples/grpc-greeter.o tidied/docs/examples/grpc-greeter.c): \
    private LANGUAGE += -isystem $(BUILD)/generated
$(BUILD)/examples/grpc-greeter: $(GREETER).o
$(BUILD)/examples/grpc-greeter: private LIBS += $(call libs_of,libprotobuf-c)

# This example needs libpq, so it is built only when it is asked for.
$(addprefix $(BUILD)/,obj/docs/foreign/postgres.o tidied/docs/foreign/postgres.c): \
    private LANGUAGE += $(call includes_of,libpq)
$(BUILD)/examples/postgres: $(call objects,docs/foreign/postgres.c) $(CORE)
	mkdir -p $(@D)
	$(LINK) -fno-lto $^ $(LIBS) $(call libs_of,libpq) -o $@

# web-chat has the assembler include its page, which the compiler's dependencies leave out.
$(BUILD)/obj/docs/examples/web-chat.o: docs/examples/web-chat.html
$(BUILD)/obj/docs/examples/web-chat.o: private COMPILE += -Wa,-Idocs/examples -fno-lto

# So does the dashboard.
DASHBOARD := $(call objects,worker/admin/admin.c) $(call pic_objects,worker/admin/admin.c)
$(DASHBOARD): $(addprefix worker/admin/dashboard.,html css js)
$(DASHBOARD): private COMPILE += -fno-lto

# The shared libraries have objects of their own, so that programs do not pay for -fPIC.

$(BUILD)/pic/%.o: %.c $(BUILD)/flags
	mkdir -p $(@D)
	$(filter-out -ffat-lto-objects,$(COMPILE)) -fPIC -fno-semantic-interposition -c $< -o $@

$(BUILD)/%.so.$(VERSION): lib/exports.map $(BUILD)/sources
	$(LINK) -shared -Wl,-soname,$*.so.$(ABI),--no-undefined \
	    $(patsubst %,-Xlinker --version-script=%,$(filter %.map,$^)) \
	    $(filter %.o %.so.$(VERSION),$^) $(LIBS) -o $@

# The internal names that the optional libraries need and do not define.
$(BUILD)/private.map: $(call pic_objects,$(OPTIONAL_SOURCES))
	$(NM) --portability $^ | awk '/^fk__/ { if ($$2 == "U") needed[$$1]; else defined[$$1] } \
	    END { print "FYKE_PRIVATE_$(VERSION) { global:"; \
	          for (name in needed) if (!(name in defined)) print name ";"; print "};" }' > $@

$(call shared,fyke): $(BUILD)/private.map \
                     $(call pic_objects,$(filter-out $(OPTIONAL_SOURCES),$(CORE_SOURCES)))
$(call shared,fyke-redis): $(call pic_objects,$(REDIS_SOURCES))
$(call shared,fyke-zlib): $(call pic_objects,$(ZLIB_SOURCES))
$(call shared,fyke-nghttp2): $(call pic_objects,$(NGHTTP2_SOURCES))
$(call shared,fyke-sodium): $(call pic_objects,$(SODIUM_SOURCES))
$(call shared,fyke-redis $(OPTIONAL)): $(call shared,fyke)

-include $(patsubst %.o,%.d,$(call objects,$(SOURCES)) $(call pic_objects,$(SOURCES)))

include master/cli/package/package.mk
include tests/tests.mk tests/lint.mk tests/model/model.mk tests/fuzz/fuzz.mk tests/bench/bench.mk
