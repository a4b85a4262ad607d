/* Field blocks (RFC 7541): decoding them into a request's head, and encoding a response's. */
#ifndef LIB_HTTP2_HPACK_H
#define LIB_HTTP2_HPACK_H

#include "lib/http/aggregator.h"
#include "lib/http2/frame.h"

typedef struct nghttp2_hd_inflater hpack_decoder;

/* Where in a block the decoder is. */
enum hpack_position { HPACK_AT_START, HPACK_AFTER_FIELD, HPACK_UNFINISHED };

/* The fields of one block, which are a request's head or its trailers. */
struct http2_fields {
    struct http_head head;
    const char *malformed; /* why the request is, or NULL */
    enum http_error error; /* the limit that it has passed, or a lack of memory */
    bool has_length;
    bool changes_table; /* so the same bytes may mean something else the next time */

    /* With `error`: it has captured what the response needs. It may be NULL, or be taken. */
    struct http_aggregator *aggregator;

    /* The decoder's own. */
    const fk_ctx *ctx;
    struct http_limits limits;
    size_t size; /* of the fields so far, as HTTP/1.1 would have them */
    enum hpack_position position;
    unsigned pseudo_seen;
    bool are_trailers;
    fk_buf cookies;
    char *free, *end; /* the unused part of `text`, or of `more_text` once there is that */
    char *more_text;
    char text[2048];
};

/* Pair these. `ctx` has the codec's options. */
void fk__http2_fields_init(struct http2_fields *fields, const fk_ctx *ctx, bool are_trailers);
void fk__http2_fields_free(struct http2_fields *fields);

/* The most bytes that a block may have, as sent or decoded, without ending the connection. */
size_t fk__http2_max_block(const fk_ctx *ctx);

/* Sets `error`, unless there is one. From then on, fields are only captured. */
void fk__http2_fields_fail(struct http2_fields *fields, enum http_error error);

/*
 * Decodes the next fragment of a block, making `*decoder` first if it is NULL. Returns
 * HTTP2_NO_ERROR, or the connection's error. `*checked` starts as 0 and stays with the decoder: it
 * has a bit for each entry of the table, from the newest on, that is known to be a valid field.
 */
enum http2_code fk__hpack_decode(hpack_decoder **decoder, uint64_t *checked,
                                 struct http2_fields *fields, fk_bytes fragment, bool is_last);

/* Accepts NULL. */
void fk__hpack_decoder_free(hpack_decoder *decoder);

/* About how much memory it takes. */
size_t fk__hpack_decoder_size(hpack_decoder *decoder);

/* Between blocks: appends a block that gives a new decoder the same table. */
void fk__hpack_save(hpack_decoder *decoder, fk_buf *block);

/* A decoder that has read such a block, or NULL. */
hpack_decoder *fk__hpack_restore(fk_bytes block);

/* An upper bound on the size of a block with these fields and the codec's own. */
size_t fk__hpack_bound(const fk_http_header *fields, size_t count, const char *content_type);

/*
 * Each stores valid fields at `out`, and returns their end. A connection's first block must be
 * `is_first`. `date` is for a final response.
 */
char *fk__hpack_put_response(char *out, const fk_http_response *response, fk_bytes date,
                             bool is_first);
char *fk__hpack_put_fields(char *out, const fk_http_header *fields, size_t count);

#endif
