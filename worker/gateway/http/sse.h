/* /subscribe and /psubscribe: a stream of the core, sent as server-sent events. */
#ifndef WORKER_GATEWAY_HTTP_SSE_H
#define WORKER_GATEWAY_HTTP_SSE_H

#include "worker/gateway/http/response.h"

/*
 * Starts a stream in place of `response`, or answers with an error. `origin` is the request's if
 * --cors allows it, and otherwise empty.
 */
void sse_start(struct session *session, const fk_http_request *request, bool by_pattern,
               fk_bytes origin, const struct http_response *response);

/*
 * Continues a stream from another worker, given what response_restore() read and the rest of the
 * state. It ends with an error event if the settings no longer allow its token or its origin.
 */
void sse_restore(struct session *session, const struct http_response *response,
                 struct saved_header header, bool is_origin_allowed, fk_saved state);

/*
 * An EventSource is refused with a 200, which must not count as a success. While that is written,
 * this is the status that any other client would get. Otherwise it is 0.
 */
extern int sse_refusal_status;

#endif
