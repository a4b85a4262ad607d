/* What a script can do to a pipeline, and the model that keeps track of it. */
#ifndef TESTS_FUZZ_PIPELINE_ACTIONS_H
#define TESTS_FUZZ_PIPELINE_ACTIONS_H

#include "tests/fuzz/fuzz.h"

enum { MAX_PROBES = 48 };

/* What is known of one handler. */
struct probe {
    const char *name;
    fk_ref ref;
    int calls; /* that are under way */
    bool decodes, refuses, added, listed, finished, was_inactive, pausing, full;
    fk_time deadline;
};

extern struct world {
    fk_bytes script;
    fk_embedded *channel;
    const fk_handler *forwarder, *decoder;
    struct probe probes[MAX_PROBES];
    struct probe *order[MAX_PROBES]; /* those in the pipeline */
    size_t probe_count, listed_count;
    int depth;
    bool closing, input_ended; /* whether the script has asked for that */
    size_t fed, read, written, sent, futures;
} world;

/* Takes a handler out of the model. */
void unlist(struct probe *probe);

/* Each of these reads its choices from the script. */
const char *choose_name(void);
void add(fk_ctx *ctx);
void write_some(fk_ctx *ctx);

/* Bytes count upwards, so that one that is lost, repeated or overtaken shows. */
fk_bytes next_bytes(size_t *count, char room[8]);

/* Any of a handler's actions. Half of the time, and once the script is spent, it is none. */
void act(fk_ctx *ctx);

#endif
