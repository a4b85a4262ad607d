/* Publishes a loop's messages: those in its ring, and those that wait for room there. */
#ifndef LIB_SHARE_PUBLISHER_H
#define LIB_SHARE_PUBLISHER_H

#include "lib/share/message.h"

typedef struct {
    fk__sharing *sharing;
    STAILQ_HEAD(, fk__published) entries; /* from the ring's tail on */
    struct fk__published *waiting;        /* the first that is not in the ring, or NULL */
    uint64_t count;                       /* of all that were ever added */
    uint64_t announced;                   /* the ring's head when the readers were last woken */
    uint64_t heartbeats;                  /* the readers', at the last update */
    size_t ring_bytes;
    fk_time last_progress;

    fk_task update;
    fk_timer update_again;
    fk_task *on_room; /* queued whenever the last one that waited is in the ring */
} fk__publisher;

void fk__publisher_init(fk__publisher *publisher, fk__sharing *sharing, fk_task *on_room);

/* Blocks for up to 1.5 s, until the readers have read everything. */
void fk__publisher_close(fk__publisher *publisher);

/* Returns 0, though the message may wait, or -errno. */
int fk__publisher_add(fk__publisher *publisher, fk_topic_message message);

/* At the end of the turn, drops the messages that every reader has read. */
void fk__publisher_update_later(fk__publisher *publisher);

#endif
