/* A published message as it is in shared memory, and the order in which a worker reads them. */
#ifndef LIB_SHARE_LETTER_H
#define LIB_SHARE_LETTER_H

#include "lib/share/sharing.h"

#include <fyke/export.h>
#include <fyke/topic.h>

/* The exports of one message. A short one is inside its envelope, and has no `body`. */
typedef struct {
    fk_export_id envelope, body;
} fk__parcel;

/* Returns 0, or -errno with nothing exported. */
int fk__parcel_export(fk_loop *loop, uint64_t sequence, fk_topic_message message, fk__parcel *out);
void fk__parcel_withdraw(fk_loop *loop, fk__parcel parcel);

/* One message of a publisher's, or a run of them that is lost. */
typedef struct {
    fk__peer *from;
    uint64_t until; /* the sequence number that follows it */
    bool lost;
    fk_time time;
    fk_topic_message message; /* `bytes` once it is loaded */

    fk_export_id body_id;
    fk_bytes envelope, body;
} fk__letter;

/*
 * Opens the oldest letter from the peers' `next` on that was published by `horizon`. With a horizon
 * from before the roster was refreshed, no letter comes before one that was published earlier.
 * Returns 0, -ENOENT if there is none, or -ENOMEM.
 */
int fk__letter_open_next(fk__sharing *sharing, fk_time horizon, fk__letter *out);

/* The same, from the peers' `replayed` up to their `next`. */
int fk__letter_open_replayed(fk__sharing *sharing, fk__letter *out);

/* Pins the message's bytes, or finds that they are lost. Returns 0 or -ENOMEM. */
int fk__letter_load(fk__sharing *sharing, fk__letter *letter);

void fk__letter_close(fk__letter *letter);

#endif
