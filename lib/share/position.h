/* How far a subscriber that changes workers has read in each publisher's ring. */
#ifndef LIB_SHARE_POSITION_H
#define LIB_SHARE_POSITION_H

#include "lib/share/message.h"

#include <fyke/migration.h>

typedef struct {
    uint64_t origin;           /* the worker that it left */
    uint64_t newest;           /* the highest worker number that the origin knew */
    uint64_t removed_messages; /* how many the origin knew of, from publishers not in `rings` */
    size_t count;
    struct {
        uint64_t number, next;
    } rings[];
} fk__position;

/*
 * Saves, for each ring, the later of this worker's position and the subscriber's. `ahead` is the
 * position that the subscriber arrived with. `had` is the open message, if the subscriber has
 * already received it. Either may be NULL.
 */
void fk__position_save(const fk__sharing *sharing, uint64_t removed_messages,
                       const fk__position *ahead, const fk__message *had, fk_buf *state);

/* Pair with fk_free(). Returns 0, -EPROTO or -ENOMEM. */
int fk__position_restore(fk_saved *saved, fk__position **out);

/*
 * Sets each peer's `replayed` to the position. Returns false if the subscriber has missed any of
 * the `removed_messages`, whose publishers this worker no longer lists.
 */
bool fk__position_rewind(const fk__position *position, fk__peers *peers, uint64_t removed_messages);

/*
 * Whether the subscriber has already received this message; and whether it has received any message
 * that this worker has yet to deliver.
 */
bool fk__position_is_past(const fk__position *position, const fk__message *message);
bool fk__position_is_ahead(const fk__position *position, const fk__peers *peers);

#endif
