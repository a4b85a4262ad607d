/* A request under way, as it travels with its client to another worker. */
#ifndef WORKER_GATEWAY_HTTP_SAVED_H
#define WORKER_GATEWAY_HTTP_SAVED_H

#include "worker/gateway/http/response.h"

#include <fyke/migration.h>

/* The handler's `state_version`, which covers jobs and streams. */
enum { SAVED_VERSION = 1 };

/* An upgrade may meet the older form: if one changes, give it a new number. */
enum saved_kind { SAVED_JOB = 1, SAVED_STREAM = 2 };

/* What a job's or a stream's own fields follow. */
struct saved_head {
    uint64_t kind;
    fk_bytes token;
    fk_bytes origin; /* empty if there is none */
};

void saved_put_head(fk_buf *state, enum saved_kind kind, fk_bytes token,
                    const struct answer *answer);

/* Fills in a zeroed answer, but for its client and origin. */
struct saved_head saved_take_head(fk_saved *state, struct answer *answer);

#endif
