/* The codec's options with their defaults filled in, and the limits that are not options. */
#ifndef LIB_HTTP_OPTIONS_H
#define LIB_HTTP_OPTIONS_H

#include <fyke/http.h>

enum {
    HTTP_MAX_BLANK_LINES = 4, /* before a request */
    HTTP_MAX_METHOD = 32,
    HTTP_MAX_FIELDS = 100,
    HTTP_MAX_CHUNK_LINE = 1024,
    HTTP_MAX_SKIMMED_LINE = 1024,
    HTTP_SKIM_SECONDS = 2, /* how long a 414 or 431 waits for the rest of `refusal_fields` */
    HTTP_LAST_REQUEST_SECONDS = 1, /* how long a drain waits for an idle connection to speak */
    HTTP_MEMORY_WAIT_MS = 25,      /* before a request that waits for memory looks again */
    HTTP_MAX_MEMORY_WAITS = 200,
    HTTP_PROBES = 60,                 /* of a client that has hung up, within answer_timeout */
    HTTP_BODY_STRIDE = 16 * 1024,     /* of a gathered body, due within each body_timeout */
    HTTP_WINDOW = 64,                 /* unanswered requests: each has a bit in a uint64_t */
    HTTP_HELD_PAUSE = 1024 * 1024,    /* with more held in all, no request is read */
    HTTP_MAX_HELD = 32 * 1024 * 1024, /* with more, a response that must wait is refused */
};

static inline fk_http_options http_options(const fk_ctx *ctx)
{
    const fk_http_options *given = fk_config(ctx);
    fk_http_options options = given ? *given : (fk_http_options){ 0 };

    if (!options.max_target)
        options.max_target = 32 * 1024;
    if (!options.max_head)
        options.max_head = 32 * 1024;
    if (!options.max_body)
        options.max_body = options.stream_bodies ? SIZE_MAX : 64 * 1024 * 1024;
    if (!options.head_timeout)
        options.head_timeout = FK_SECONDS(30);
    if (!options.body_timeout)
        options.body_timeout = FK_SECONDS(30);
    if (!options.idle_timeout)
        options.idle_timeout = FK_SECONDS(75);
    if (!options.answer_timeout)
        options.answer_timeout = FK_SECONDS(300);
    return options;
}

#endif
