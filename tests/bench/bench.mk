# The benchmark, included by the Makefile. See docs/performance.md.

BENCH          := $(BUILD)/tests/bench
LOAD           := $(BENCH)/generate $(BENCH)/generate_paced
PEERS          := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/bench/peers/*.c))
MIMALLOC_PEER  := $(BENCH)/peers/allocate_mimalloc
NETTY_PEERS    := $(BENCH)/peers/NettyServer.class
BENCH_PROGRAMS := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/bench/programs/*.c))

# `make bench NETTY=DIR` takes Netty's jars from that folder, in place of Debian's.
NETTY      := /usr/share/java
NETTY_JARS  = $(sort $(shell find $(abspath $(NETTY))/ -maxdepth 1 -name 'netty-*.jar' \
                                 -o -name 'jctools-core*.jar'))
NETTY_SOURCES = $(filter-out $(if $(findstring classes-io_uring,$(NETTY_JARS)),,%/NettyUring.java), \
                             $(wildcard tests/bench/peers/*.java))

.PHONY: bench

bench $(NETTY_PEERS): export CLASSPATH = $(subst $() ,:,$(abspath $(BENCH)/peers) $(NETTY_JARS))

bench: $(BUILD)/tests/e2e/programs/sharing $(SDK)
bench: $(BUILD)/fyke $(EXAMPLES) $(BENCH_PROGRAMS) $(LOAD) $(PEERS) $(MIMALLOC_PEER) $(NETTY_PEERS)
	PYTHONPATH=tests/e2e $(PYTHON) tests/bench/compare.py $(ARGS)

# The end-to-end tests see to it that the generator refuses wrong responses.
test e2e: $(LOAD)

$(BENCH_PROGRAMS): $(BUILD)/%: $(BUILD)/obj/%.o $(CORE)
$(PEERS): $(BUILD)/%: $(BUILD)/obj/%.o
$(MIMALLOC_PEER): $(call objects,tests/bench/peers/allocate_malloc.c)
$(LOAD): $(call objects,tests/bench/load/check.c tests/bench/load/run.c)
$(BENCH)/generate: $(call objects,tests/bench/load/load.c tests/bench/load/http2.c)
$(BENCH)/generate_paced: $(call objects,tests/bench/load/paced.c)

$(BENCH)/peers/echo_libuv $(BENCH)/peers/udp_libuv: PEER_LIBS = -luv
$(BENCH)/peers/http_h2o: PEER_LIBS = -lh2o-evloop
$(MIMALLOC_PEER): PEER_LIBS = -lmimalloc

$(BENCH_PROGRAMS) $(PEERS) $(MIMALLOC_PEER) $(LOAD):
	mkdir -p $(@D)
	$(LINK) $^ $(PEER_LIBS) $(LIBS) -o $@

$(BENCH)/netty: export RECORD = $(or $(NETTY_JARS),$(error $(NETTY) has no netty-*.jar))
$(BENCH)/netty: packages
	$(call update_record)

$(NETTY_PEERS): $(wildcard tests/bench/peers/*.java) $(BENCH)/netty
	mkdir -p $(@D)
	rm -f $(@D)/*.class
	javac -d $(@D) $(NETTY_SOURCES)
