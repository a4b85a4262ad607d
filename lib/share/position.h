/* How far a member that changes workers has read every publisher. */
#ifndef LIB_SHARE_POSITION_H
#define LIB_SHARE_POSITION_H

#include "lib/share/letter.h"

#include <fyke/migration.h>

typedef struct {
    uint64_t origin;    /* the worker that it left */
    uint64_t newest;    /* the last worker that the origin had heard of */
    uint64_t forgotten; /* how many messages the origin knew of, from those not among the marks */
    size_t count;
    struct {
        uint64_t number, next;
    } marks[];
} fk__position;

/*
 * Saves this worker's own position, or what is further on: `ahead`, which the member brought with
 * it, or the end of the letter that it `had` before the other members. Either may be NULL.
 */
void fk__position_save(const fk__sharing *sharing, uint64_t forgotten, const fk__position *ahead,
                       const fk__letter *had, fk_buf *state);

/* Pair with fk_free(). Returns 0, -EPROTO or -ENOMEM. */
int fk__position_restore(fk_saved *saved, fk__position **out);

/*
 * Sets each peer's `replayed` to the position. Returns false if the member has
 * missed any of the `forgotten` messages, whose publishers this worker no longer lists.
 */
bool fk__position_rewind(const fk__position *position, fk__peers *peers, uint64_t forgotten);

/* Whether the member has had this letter, or any that this worker has yet to deliver. */
bool fk__position_is_past(const fk__position *position, const fk__letter *letter);
bool fk__position_is_ahead(const fk__position *position, const fk__peers *peers);

#endif
