/* Turns responses and chunks into bytes, and writes those. It allocates nothing. */
#ifndef LIB_HTTP_ENCODER_H
#define LIB_HTTP_ENCODER_H

#include <fyke/http.h>

/* What a response's bytes depend on, besides the response. */
struct http_occasion {
    bool is_head; /* the request's method */
    bool is_1_0;  /* the request's version */
    bool is_last; /* the connection closes after the response */
};

/* What makes a response unfit to send, or NULL. */
const char *fk__http_response_flaw(const fk_http_response *response);

/* Whether the body of a response is sent at all. */
static inline bool http_sends_body(int status, struct http_occasion occasion)
{
    bool forbidden = (status && status < 200) || status == 204 || status == 205 || status == 304;
    return !forbidden && !occasion.is_head;
}

/* Writes a response that has no flaw. */
void fk__http_encode_response(fk_ctx *ctx, const fk_http_response *response,
                              struct http_occasion occasion);

void fk__http_encode_chunk(fk_ctx *ctx, const fk_http_chunk *chunk, struct http_occasion occasion);

#endif
