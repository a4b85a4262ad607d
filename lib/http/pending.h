/* Responses and chunks that were written before their turn, and wait for earlier responses. */
#ifndef LIB_HTTP_PENDING_H
#define LIB_HTTP_PENDING_H

#include "lib/http/error.h"

/* The most requests that a connection has open at once. Each has a bit in a uint64_t. */
enum { HTTP_MAX_OPEN = 64 };

/* NULL is empty. It is allocated with the first message, and freed with the last. */
struct http_pending;

/* Keeps a response or a chunk. Returns HTTP_NO_ERROR, HTTP_NO_MEMORY or HTTP_TOO_MUCH_PENDING. */
enum http_error fk__http_pending_add(struct http_pending **pending, uint32_t id, fk_msg lent);

/* Takes a request's first message, for the caller to drop. With none, its type is NULL. */
fk_msg fk__http_pending_take(struct http_pending **pending, uint32_t id);

/* A request's last message, lent. With none, its type is NULL. */
fk_msg fk__http_pending_last(const struct http_pending *pending, uint32_t id);

/* Drops the messages of the requests from `first` up to, but not including, `end`. */
void fk__http_pending_drop(struct http_pending **pending, uint32_t first, uint32_t end);

/* About how much memory all the messages take. */
size_t fk__http_pending_size(const struct http_pending *pending);

#endif
