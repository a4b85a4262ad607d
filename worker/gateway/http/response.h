/* The HTTP response to one request, built from the outcomes of its commands as they come. */
#ifndef WORKER_GATEWAY_HTTP_RESPONSE_H
#define WORKER_GATEWAY_HTTP_RESPONSE_H

#include "worker/gateway/http/result.h"
#include "worker/gateway/redis/error.h"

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
    enum error_kind error;
    bool has_outcomes;
    bool streaming; /* the start of a long list has left already */
    bool refused;
};

/* Each adds the outcome of the next command, unless the request has been refused. */
void answer_add_reply(struct answer *answer, fk_bytes reply);
void answer_add_error(struct answer *answer, const struct error *why);

/* Makes the whole response this error, unless it is one already. Returns false if it is too late.
 */
bool answer_refuse(struct answer *answer, const struct error *why);

/* Sends the outcomes that a list has so far, without waiting for more. */
void answer_flush(struct answer *answer);

/* Sends what is left, if the client is still there, and frees the answer's memory. */
void answer_finish(struct answer *answer);

#endif
