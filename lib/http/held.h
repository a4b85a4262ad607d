/* Messages that wait for earlier responses: a queue for each unanswered request. */
#ifndef LIB_HTTP_HELD_H
#define LIB_HTTP_HELD_H

#include "lib/http/verdict.h"

/* NULL is empty. The first message makes one, and it is freed with the last. */
struct http_held;

/* Keeps a response or a chunk. Returns HTTP_VALID, HTTP_NO_MEMORY or HTTP_TOO_MUCH_HELD. */
enum http_verdict fk__http_hold(struct http_held **held, uint32_t id, fk_msg lent);

/* Takes a request's oldest message, for the caller to drop. With none, its type is NULL. */
fk_msg fk__http_held_take(struct http_held **held, uint32_t id);

/* A request's newest message, lent. With none, its type is NULL. */
fk_msg fk__http_held_newest(const struct http_held *held, uint32_t id);

/* Drops the messages of the requests from `first` up to, but without, `end`. */
void fk__http_held_drop(struct http_held **held, uint32_t first, uint32_t end);

/* About how much memory all the messages take. */
size_t fk__http_held_size(const struct http_held *held);

#endif
