/* A queue of events that own their messages, for carrying them to or from another thread. */
#ifndef LIB_PIPELINE_MAILBOX_H
#define LIB_PIPELINE_MAILBOX_H

#include "lib/pipeline/event.h"

/* Above this weight, whoever fills a mailbox is to wait. */
enum { FK__MAILBOX_FULL = 64 * 1024 };

typedef struct fk__letter {
    struct fk__letter *next;
    fk__event event;
    size_t weight;
} fk__letter;

/* A zeroed one is empty. */
typedef struct {
    fk__letter *first, *last;
    size_t weight;                /* the bytes that it holds, and 1 KiB for each message */
    fk__letter inactive, removed; /* set aside, since these two must arrive whatever is short */
} fk__mailbox;

/* Returns 0, -ENOBUFS if it is far past full, or why the message cannot be kept. */
int fk__mailbox_put(fk__mailbox *mailbox, const fk__event *event);

void fk__mailbox_drop_first(fk__mailbox *mailbox);

#endif
