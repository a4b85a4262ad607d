/* The entries of the read cache, which all workers share. store.c explains how they stay valid. */
#ifndef WORKER_GATEWAY_REDIS_CACHE_STORE_H
#define WORKER_GATEWAY_REDIS_CACHE_STORE_H

#include <fyke/buf.h>
#include <fyke/export.h>
#include <fyke/option.h>

#include <stdatomic.h>

/* Even for a key with no TTL, since Redis sends no invalidation for SWAPDB or a changed ACL. */
#define CACHE_MAX_AGE FK_SECONDS(60)

/* The index of the entries, in shared memory. Zeroed memory of this size is an empty one. */
struct directory;

size_t directory_size(size_t redis_count);

/*
 * The cache settings of each worker, in shared memory that starts zeroed. The workers of every
 * release use it, so its layout must never change.
 */
struct settings_table {
    _Atomic uint64_t version; /* counts the workers that have started */
    struct {
        _Atomic uint64_t pid;
        _Atomic uint64_t settings; /* a hash; 0 is no cache */
    } workers[FK_WORKER_INDEXES];
};

/* Set before the workers start. */
struct store_options {
    fk_option_list prefixes; /* none is no cache; a final * is ignored */
    size_t redis_count;
    fk_time start;               /* of the server, or of its last reload */
    struct directory *directory; /* NULL without a cache */
    struct settings_table *settings_table;
};

/* One worker's access to the cache. Others only read the fields. */
struct store {
    struct store_options options;
    fk_loop *loop;
    fk_bytes *prefixes; /* none starts with another, which Redis would refuse */
    size_t prefix_count;

    fk_buf eviction_queue; /* the entries that this worker has exported, oldest first */
    size_t used, capacity; /* their bytes */

    uint64_t settings;         /* this worker's hash */
    uint64_t settings_version; /* of the table, when it was last compared */
    bool settings_agree;
    fk_timer maintenance;
};

/* Every worker opens it before its first request, even with no cache. Returns 0 or -ENOMEM. */
int store_open(struct store *store, fk_loop *loop, const struct store_options *options,
               size_t capacity);

/* Evicts this worker's entries, and adds no more. The other calls stay safe. */
void store_close(struct store *store);

/* Whether the key has one of the prefixes. */
bool store_covers(const struct store *store, fk_bytes key);

/* Where an entry came from: one worker's link to one Redis URL. */
struct cache_source {
    uint64_t url_hash[2]; /* so it stands for the server, the database and the user */
    size_t lease;         /* an index in the directory */
};

/* Returns this worker's source for the URL, with no lease. */
struct cache_source store_source(struct store *store, const char *url, size_t redis_index);

/* Lets every worker serve the source's entries until then. */
void store_lease(struct store *store, const struct cache_source *source, fk_time until);

/* Returns the cached reply to GET, which the caller must drop. It is empty for a miss. */
fk_bytes store_find(struct store *store, const struct cache_source *source, fk_bytes key);

/* To fill the cache, take the key's stamp before sending the GET, and add the reply with it. */
uint64_t store_stamp(struct store *store, fk_bytes key);
void store_add(struct store *store, const struct cache_source *source, fk_bytes key, uint64_t stamp,
               fk_bytes value, fk_time expiry);

/* These take effect at once, in every worker and for every source. */
void store_invalidate(struct store *store, fk_bytes key);
void store_invalidate_all(struct store *store);

/* True for one worker after each start or reload, so that an error is logged once. */
bool store_is_first_to_report(struct store *store);

#endif
