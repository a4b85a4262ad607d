/*
 * Exports: bytes in one worker's pool that every worker can read in place. The death of their owner
 * or of a reader, at any instruction, harms nobody. Call these on the loop's own thread.
 *
 * A loop that is not a worker's has no peers: it pins only its own exports.
 */
#ifndef FYKE_EXPORT_H
#define FYKE_EXPORT_H

#include <fyke/bytes.h>
#include <fyke/loop.h>

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/*
 * Names an export in all the workers of a server, old and new ones during a reload. It is never 0.
 * An export ends with the worker that made it, and a reload replaces every worker: so be ready to
 * make the value again when a pin misses.
 */
typedef uint64_t fk_export_id;

enum {
    FK_MAX_EXPORTS = 1 << 17,   /* in one worker, counting those withdrawn and still pinned */
    FK_WORKER_INDEXES = 1 << 12 /* every worker's index is below this */
};

/*
 * Keeps the bytes as fk_keep() does, copying them if they are not in the loop's pool. They must not
 * change afterwards. Store the id with release order, and load it with acquire order.
 * Returns 0, -ENOSPC at FK_MAX_EXPORTS, or -errno: -ENOMEM when the budget is spent.
 */
int fk_export(fk_loop *loop, fk_bytes bytes, fk_export_id *out);

/*
 * Makes later pins miss: at once if the export is this loop's, or else as soon as its owner has
 * taken a turn. The memory is freed at the end of that turn, or soon after the last pin is dropped.
 * An id that names no export is ignored. What is not withdrawn ends with its loop, and is no leak.
 */
void fk_withdraw(fk_loop *loop, fk_export_id id);

/*
 * Gives the exported bytes, kept: pair with fk_drop(). They are read-only, and stay valid even if
 * they are withdrawn or their owner dies. They are a copy, perhaps aligned differently, if this
 * worker already pins its share of the owner's memory. Any id is safe to try. Returns 0, or -errno
 * with *out empty: -ENOENT if the id is unknown or withdrawn, or the master has reaped its owner.
 */
int fk_pin(fk_loop *loop, fk_export_id id, fk_bytes *out);

/*
 * An index that no other living worker has, for per-worker words in a shared region. A dead worker
 * may have had it, so set those words before the first export. It is 0 outside a worker.
 */
unsigned fk_worker_index(fk_loop *loop);

/* The index of the worker that made an export. */
unsigned fk_export_owner(fk_export_id id);

#ifdef __cplusplus
}
#endif

#endif
