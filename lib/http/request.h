/* What a well-formed head means: its target, its framing, and what it asks of the connection. */
#ifndef LIB_HTTP_REQUEST_H
#define LIB_HTTP_REQUEST_H

#include "lib/http/head.h"

struct http_terms {
    uint64_t length; /* of the body, unless it is chunked */
    bool chunked;
    bool expects_continue;
    bool keep_alive;
};

/*
 * With HTTP_VALID, fills `terms` and all of `request` but its id. The request points into `head`.
 */
enum http_verdict fk__http_interpret(struct http_head *head, fk_http_request *request,
                                     struct http_terms *terms);

#endif
