/* Publishing: the messages in a loop's ring, and those that wait for room in it. */
#ifndef LIB_SHARE_OUTBOX_H
#define LIB_SHARE_OUTBOX_H

#include "lib/share/letter.h"

typedef struct {
    fk__sharing *sharing;
    STAILQ_HEAD(, fk__posting) postings; /* from the ring's tail on */
    struct fk__posting *waiting;         /* the first that is not in the ring, or NULL */
    uint64_t count;                      /* of all that were ever added */
    uint64_t rung;                       /* the ring's head at the last ring of the bell */
    uint64_t pulses;                     /* at the last survey */
    size_t ring_bytes;
    fk_time last_progress;

    fk_task settle;
    fk_timer settle_again;
    fk_task *on_room; /* queued whenever the last one that waited is in the ring */
} fk__outbox;

void fk__outbox_init(fk__outbox *outbox, fk__sharing *sharing, fk_task *on_room);

/* Blocks for a moment, until the listeners have read everything. */
void fk__outbox_close(fk__outbox *outbox);

/* Returns 0, though the message may wait, or -errno. */
int fk__outbox_add(fk__outbox *outbox, fk_topic_message message);

/* Has what every listener has read dropped at the end of the turn. */
void fk__outbox_settle_later(fk__outbox *outbox);

#endif
