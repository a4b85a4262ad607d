/* Takes the framing off a request's body, whether it is counted or chunked. */
#ifndef LIB_HTTP_BODY_H
#define LIB_HTTP_BODY_H

#include "lib/http/request.h"

enum http_body_step {
    HTTP_BODY_COUNTED,
    HTTP_BODY_CHUNK_SIZE,
    HTTP_BODY_CHUNK_DATA,
    HTTP_BODY_CHUNK_END,
    HTTP_BODY_TRAILER,
    HTTP_BODY_DONE,
};

struct http_body {
    enum http_body_step step;
    uint64_t left;       /* of the counted body, or of this chunk */
    size_t room;         /* for later chunks */
    size_t trailer_room; /* likewise */
    size_t scanned;      /* of a line that is not complete */
};

/* The state at the start of a body, which must be chunked or not empty. */
struct http_body fk__http_body_start(const struct http_terms *terms,
                                     const fk_http_options *options);

/*
 * Reads one line, or one run of data, from the start of `*in` and moves past it. `*data` is what
 * that held of the body. With HTTP_INCOMPLETE, `*in` is unchanged: call again when it has grown.
 */
enum http_verdict fk__http_body_read(struct http_body *body, fk_bytes *in, fk_bytes *data);

#endif
