/* Cross-origin requests from browsers. */
#ifndef WORKER_GATEWAY_HTTP_CORS_H
#define WORKER_GATEWAY_HTTP_CORS_H

#include <fyke/http.h>
#include <fyke/option.h>

/*
 * The entry of `allowed` that matches this origin, or the request's: it may be "*". The result is
 * "" if no entry does, and NULL if there are no entries.
 */
const char *cors_match(fk_option_list allowed, fk_bytes origin);
const char *cors_match_request(fk_option_list allowed, const fk_http_request *request);

static inline bool cors_is_allowed(const char *match)
{
    return match && match[0];
}

enum { CORS_MAX_HEADERS = 3 };

/* Stores the headers that any response needs after such a match. Returns how many. */
size_t cors_put_headers(fk_http_header *out, const char *match);

/* Answers a preflight request from that origin. */
void cors_send_preflight(fk_ctx *ctx, const fk_http_request *request, const char *origin);

#endif
