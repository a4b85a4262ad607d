/* Why a request or a command is not served: an HTTP status, and a sentence for the client. */
#ifndef WORKER_GATEWAY_PROTOCOL_REFUSAL_H
#define WORKER_GATEWAY_PROTOCOL_REFUSAL_H

#include <fyke/bytes.h>

#include <stdbool.h>

struct refusal {
    int status;
    char text[252];
};

/* Fills in the refusal, cutting a long text. Returns false, for the caller to return in turn. */
bool refuse(struct refusal *refusal, int status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* The same, for a request that does not fit in the worker's memory. */
bool refuse_for_memory(struct refusal *refusal);

/* Whether Redis would give this error again, unlike BUSY or LOADING. */
bool refusal_is_lasting(fk_bytes error);

/* Why a Redis cannot serve. */
struct ailment {
    const char *sign; /* how Redis or its client says it */
    const char *text; /* in words that anyone may see */
    bool is_lasting;  /* only other settings, here or in Redis, will end it */
};

extern const struct ailment ailment_busy, ailment_demoted;

/* What an error reply says of the whole server, or NULL. A script can return any such reply. */
const struct ailment *ailment_of_reply(fk_bytes reply);

/* What a text from fk_redis_problem() amounts to. Never NULL. */
const struct ailment *ailment_of_problem(const char *problem);

#endif
