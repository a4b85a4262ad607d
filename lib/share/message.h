/* A topic message in shared memory: how it is exported, and how a reader finds the next one. */
#ifndef LIB_SHARE_MESSAGE_H
#define LIB_SHARE_MESSAGE_H

#include "lib/share/sharing.h"

#include <fyke/export.h>
#include <fyke/topic.h>

/* The exports of one message. A short message is inline in its header, and has no `body`. */
typedef struct {
    fk_export_id header, body;
} fk__message_exports;

/* Returns 0, or -errno with nothing exported. */
int fk__message_export(fk_loop *loop, uint64_t sequence, fk_topic_message message,
                       fk__message_exports *out);
void fk__message_withdraw(fk_loop *loop, fk__message_exports exports);

/* A message that a reader has opened, or a gap: a run of one publisher's messages that is lost. */
typedef struct {
    fk__peer *from;
    uint64_t until; /* the sequence number that follows it */
    bool lost;
    fk_time time;
    fk_topic_message content; /* `bytes` once it is loaded */

    fk_export_id body_id;
    fk_bytes header, body;
} fk__message;

/*
 * Opens the oldest message, from each peer's `next` on, that was published by `cutoff`. Take the
 * cutoff before refreshing the peer table: then no unknown worker can have an older message.
 * Returns 0, -ENOENT if there is none, or -ENOMEM.
 */
int fk__message_open_next(fk__sharing *sharing, fk_time cutoff, fk__message *out);

/* The same, from the peers' `replayed` up to their `next`. */
int fk__message_open_replayed(fk__sharing *sharing, fk__message *out);

/* Pins the message's bytes, or finds that they are lost. Returns 0 or -ENOMEM. */
int fk__message_load(fk__sharing *sharing, fk__message *message);

void fk__message_close(fk__message *message);

#endif
