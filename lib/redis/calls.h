/* The calls that wait for replies, oldest first, which is also the order of their deadlines. */
#ifndef LIB_REDIS_CALLS_H
#define LIB_REDIS_CALLS_H

#include <fyke/redis.h>

typedef struct fk__call {
    struct fk__call *next;
    fk_redis_frame_fn *done;
    void *arg;
    size_t count;   /* of `commands` */
    size_t replies; /* how many more times `done` is to be called */
    fk_time deadline;
    uint64_t attempts; /* how many the link had begun when the call was made */
    fk_bytes commands; /* kept */
} fk__call;

/*
 * A zeroed queue is empty. It is sound whenever a callback runs, and the callback may add to it or
 * fail all of it.
 */
typedef struct {
    fk__call *first;
    fk__call *last;
    fk__call *unsent; /* the calls before this one have been written, and the rest have not */
    size_t unwanted; /* replies still to come for calls that have failed; they precede all others */
} fk__calls;

/* Takes over an unsent call from fk_alloc(). */
void fk__calls_add(fk__calls *calls, fk__call *call);

/* Gives a reply to the call that it belongs to, unless that has failed. */
void fk__calls_answer(fk__calls *calls, int err, fk_bytes reply);

/* Gives the oldest call `err` in place of each reply that it lacks. */
void fk__calls_fail_first(fk__calls *calls, int err);

/* The command whose reply is the next one. There must be a call that was sent. */
fk_bytes fk__calls_next_command(const fk__calls *calls);

/*
 * `replies` are all that the sent calls still lack. Returns how many bytes of them must be given to
 * the calls: the commands of the rest may be sent again, and the first of those was rejected.
 */
size_t fk__calls_review(const fk__calls *calls, fk_bytes replies, const fk_redis_options *options);

/* Makes the commands that lack their replies unsent again. */
void fk__calls_rewind(fk__calls *calls);

#endif
