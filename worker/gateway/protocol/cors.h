/* Cross-origin requests from browsers. */
#ifndef WORKER_GATEWAY_PROTOCOL_CORS_H
#define WORKER_GATEWAY_PROTOCOL_CORS_H

#include <fyke/http.h>
#include <fyke/option.h>

/* The entry of `allowed` that admits this origin, or the request's: it may be "*", or NULL. */
const char *cors_match(fk_option_list allowed, fk_bytes origin);
const char *cors_find(fk_option_list allowed, const fk_http_request *request);

/* Answers a preflight request from that origin. */
void cors_answer_preflight(fk_ctx *ctx, const fk_http_request *request, const char *origin);

#endif
