/*
 * The entries that this worker has exported, oldest first. It cannot see which ones its peers read,
 * so the oldest makes way; one that is wanted costs Redis a single GET to bring back.
 */
#ifndef WORKER_GATEWAY_REDIS_CACHE_SHELF_H
#define WORKER_GATEWAY_REDIS_CACHE_SHELF_H

#include <fyke/buf.h>
#include <fyke/export.h>

/* Also for a key without a TTL: Redis tells nobody of a SWAPDB or a change to an ACL. */
#define SHELF_LIFE FK_SECONDS(60)

/* The caller sets the first two fields and zeroes the rest. */
struct shelf {
    fk_loop *loop;
    size_t capacity; /* in bytes */
    size_t used;
    fk_buf items;
};

/* Exports the entry, having made room for it. Returns its id, or 0. */
fk_export_id shelf_add(struct shelf *shelf, fk_bytes entry);

/* Withdraws what was added SHELF_LIFE before `now`, or earlier. */
void shelf_tidy(struct shelf *shelf, fk_time now);

#endif
