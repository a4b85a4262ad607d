/* Reading the rings, and handing each message to a loop's members, a slice in each turn. */
#ifndef LIB_SHARE_FEED_H
#define LIB_SHARE_FEED_H

#include "lib/share/groups.h"
#include "lib/share/outbox.h"
#include "lib/share/position.h"
#include "lib/share/transit.h"

/* A channel as the feed sees it. */
typedef struct fk__subscriber {
    fk_ctx *ctx;
    fk__memberships memberships;
    uint64_t last_letter, last_slice; /* that it had a part in */
    fk__position *position;           /* from another worker, until this one has come as far */
    bool arriving;                    /* it has yet to catch up */
    TAILQ_ENTRY(fk__subscriber) arrival;
} fk__subscriber;

typedef struct {
    fk__sharing *sharing;
    fk__outbox *outbox;
    fk__groups groups;
    fk__transit transit;
    TAILQ_HEAD(, fk__subscriber) arrivals;
    uint64_t forgotten; /* the messages of the dead that are not listed: delivered, or reported */

    fk_timer pump;
    uint64_t slices, letters; /* so far, the current one included */
    size_t effort;            /* in this slice */
    bool is_open;             /* `letter` is on its way round `groups.cursor` */
    fk__letter letter;
} fk__feed;

void fk__feed_init(fk__feed *feed, fk__sharing *sharing, fk__outbox *outbox);
void fk__feed_close(fk__feed *feed);

/* Reads the rings from now on. Returns 0 or -errno. */
int fk__feed_listen(fk__feed *feed);

/* Appends a member's position. Returns 0, or -EAGAIN if it cannot move just now. */
int fk__feed_save(fk__feed *feed, const fk__subscriber *subscriber, fk_buf *state);

/* Has the member catch up from a saved position. Returns 0, -EPROTO or -ENOMEM. */
int fk__feed_restore(fk__feed *feed, fk__subscriber *subscriber, fk_saved *saved);

/* Ends its memberships. */
void fk__feed_remove(fk__feed *feed, fk__subscriber *subscriber);

#endif
