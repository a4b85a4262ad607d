/* What is stored of a request that spans several reads. Most requests never need one. */
#ifndef LIB_HTTP_AGGREGATOR_H
#define LIB_HTTP_AGGREGATOR_H

#include "lib/http/parser.h"

#include <fyke/migration.h>

struct http_aggregator {
    struct http_head_parser head_parser;
    struct http_body_parser body_parser;
    fk_msg request; /* the kept head, unless the body is streamed */
    fk_buf body;    /* what has arrived, likewise */
    struct http_capture capture;
};

/* Returns `*self`, allocated first if it is NULL; or NULL if memory is short. */
struct http_aggregator *fk__http_aggregator_get(struct http_aggregator **self);

/* Frees `*self`, if any, and sets it to NULL. */
void fk__http_aggregator_free(struct http_aggregator **self);

/* For a request that has failed: captures from the kept head, and frees that and the body. */
void fk__http_aggregator_discard(const fk_ctx *ctx, struct http_aggregator *self);

/* How much new memory fk__http_aggregator_add() needs for `len` bytes. */
size_t fk__http_aggregator_growth(const struct http_aggregator *self, size_t len);

/* Appends the data that `body_parser` has just returned. Returns false if memory is short. */
bool fk__http_aggregator_add(const fk_ctx *ctx, struct http_aggregator *self, fk_bytes data);

/* The memory that the kept head and the body take. */
size_t fk__http_aggregator_size(const struct http_aggregator *self);

/* Saving, in the middle of a body. Restoring returns 0, -EPROTO or -ENOMEM. */
void fk__http_aggregator_save(const struct http_aggregator *self, fk_buf *state);
int fk__http_aggregator_restore(const fk_ctx *ctx, struct http_aggregator *self, uint32_t id,
                                bool is_streamed, fk_saved *saved);

#endif
