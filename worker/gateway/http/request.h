/* What a request asks for, in any of its forms, translated to RESP. */
#ifndef WORKER_GATEWAY_HTTP_REQUEST_H
#define WORKER_GATEWAY_HTTP_REQUEST_H

#include "worker/gateway/http/response.h"

enum form { FORM_COMMAND, FORM_PIPELINE, FORM_TRANSACTION };

struct order {
    enum form form;
    fk_buf entries; /* commands, and errors in the place of bad ones; MULTI and EXEC included */

    /*
     * Whether an empty body is an argument depends on the command's arity. If this is not 0, there
     * are two entries, with it and without, and this many of their words come from the path.
     */
    size_t path_words;
};

/* Whether the body, which need not have come yet, can be taken as it is. */
bool order_accepts_body(const fk_http_request *request, struct error *why);

/* Reads the request into a zeroed order, and sets the form of the answer. */
bool order_read(struct order *order, struct answer *answer, const fk_http_request *request,
                struct error *why);

/* Keeps one of the two entries of an order that has `path_words`. */
void order_settle(struct order *order, int arity);

#endif
