/* A worker's way into the cache that all workers share: finding, adding and invalidating entries.
 */
#ifndef WORKER_GATEWAY_REDIS_CACHE_STORE_H
#define WORKER_GATEWAY_REDIS_CACHE_STORE_H

#include "worker/gateway/redis/cache/directory.h"
#include "worker/gateway/redis/cache/peers.h"
#include "worker/gateway/redis/cache/shelf.h"

#include <fyke/option.h>

/* Set before the workers start. */
struct store_options {
    fk_option_list prefixes; /* none is no cache; a final * is ignored */
    size_t redis_count;
    fk_time start;               /* of the server, or of its last reload */
    struct directory *directory; /* NULL without a cache */
    struct peer_list *peer_list;
};

struct store {
    struct store_options options;
    fk_bytes *prefixes; /* none starts with another, which Redis would refuse */
    size_t prefix_count;
    struct shelf shelf;
    struct peers peers;
    fk_timer upkeep;
};

/* Every worker opens it, with a cache or without. Returns 0 or -ENOMEM. */
int store_open(struct store *store, fk_loop *loop, const struct store_options *options,
               size_t capacity);
void store_close(struct store *store);

/* Whether the key is one to cache. */
bool store_covers(const struct store *store, fk_bytes key);

/* The Redis, database and user that an entry came from. */
struct source {
    uint64_t scope[2]; /* a hash of the URL */
    size_t lease;      /* its index in the directory */
};

struct source store_source(struct store *store, const char *url, size_t redis_index);

/* An entry's value, which is Redis's reply to GET, kept. Empty for a miss. */
fk_bytes store_find(struct store *store, const struct source *source, fk_bytes key);

/* `stamp` is the key's from before its GET was sent. */
uint64_t store_stamp(struct store *store, fk_bytes key);
void store_add(struct store *store, const struct source *source, fk_bytes key, uint64_t stamp,
               fk_bytes value, fk_time expiry);

void store_invalidate(struct store *store, fk_bytes key);
void store_invalidate_all(struct store *store);

/* Lets the source's entries be served until then, by every worker. */
void store_lease(struct store *store, const struct source *source, fk_time until);

#endif
