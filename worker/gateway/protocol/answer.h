/* The HTTP response to one request, built from the outcomes of its commands as they come. */
#ifndef WORKER_GATEWAY_PROTOCOL_ANSWER_H
#define WORKER_GATEWAY_PROTOCOL_ANSWER_H

#include "worker/gateway/protocol/outcome.h"
#include "worker/gateway/protocol/refusal.h"

#include <fyke/http.h>

/* The caller sets the first group of fields and zeroes the rest. */
struct answer {
    fk_ref client;
    uint32_t id;
    enum format format;
    bool is_list; /* of outcomes, where an error is no failure of the request */
    bool wants_sync_token;
    const char *origin; /* from cors_find() */

    fk_buf body;
    int status;
    bool has_outcomes;
    bool streaming; /* the start of a long list has left already */
    bool refused;
};

/* Each adds the outcome of the next command, unless the request has been refused. */
void answer_add_reply(struct answer *answer, fk_bytes reply);
void answer_add_error(struct answer *answer, const struct refusal *why);

/* Makes the whole response this error, unless it is one already. Returns false if it is too late.
 */
bool answer_refuse(struct answer *answer, const struct refusal *why);

/* Sends the outcomes that a list has so far, without waiting for more. */
void answer_flush(struct answer *answer);

/* Sends what is left, if the client is still there, and frees the answer's memory. */
void answer_finish(struct answer *answer);

#endif
