/*
 * A loop's shards, and what this folder's files share. Each file uses only those above it here.
 *
 *   key.c       a key's shard
 *   mailbox.c   messages to and from one other worker
 *   shard.c     a shard in its owner: the calls of its handler, its timers, and offering it
 *   call.c      getting calls to their shards, in order
 *   move.c      taking the shards that this worker should own
 *   follow.c    moving connections to their shards
 *   shards.c    starting and stopping, and the work of each turn
 *   stage.c     a channel's calls
 */
#ifndef LIB_SHARD_STATE_H
#define LIB_SHARD_STATE_H

#include "lib/shard/mailbox.h"
#include "lib/shard/shards.h"

#include <fyke/migration.h>

typedef struct fk__shards fk__shards;
typedef TAILQ_HEAD(fk__calls, fk__call) fk__calls;
typedef TAILQ_HEAD(fk__followers, fk__follower) fk__followers;

/*
 * ABSENT -> SERVING <-> FROZEN -> MOVED -> ABSENT. One that is restored is FROZEN at first, and one
 * that is given back goes from MOVED to SERVING.
 */
typedef enum {
    FK__SHARD_ABSENT,
    FK__SHARD_SERVING,
    FK__SHARD_FROZEN, /* it runs no call and no timer */
    FK__SHARD_MOVED,  /* it is a copy, which is kept or is being stopped */
} fk__shard_phase;

/* Each worker has one of these for every shard. */
struct fk_shard {
    fk__shards *shards;
    unsigned number;

    /* As its owner. */
    fk__shard_phase phase;
    fk__ownership ownership; /* as this worker last set it */
    bool is_unchanged;       /* since it came here, so its former owner may keep a copy */
    const fk_shard_handler *handler;
    void *state;
    fk_timer timer;
    fk_time deadlines[FK_SHARD_TIMERS];

    /* As its caller. */
    fk__calls calls;         /* unanswered, in order */
    struct fk__call *unsent; /* the first of those that wait behind all that were sent */
    size_t in_flight, bytes;
    fk__ownership sent_under; /* what those in flight were sent to */
    bool is_waiting;          /* it is in `waiting` */
    TAILQ_ENTRY(fk_shard) link;

    uint64_t asked; /* the worker that has yet to answer this one's TAKE, or 0 */
    bool is_tried;  /* this worker has restored it on trial */
    fk__followers followers;
};

/* Another worker that has shards. */
typedef struct fk__shard_peer {
    fk__mailbox mailbox; /* first, since a fk__peer points to it */
    LIST_ENTRY(fk__shard_peer) link;
    STAILQ_HEAD(, fk__call) sent; /* unanswered, in order */
    uint64_t sent_count, answered_count, received_count;
    size_t sent_bytes;
    bool is_asked; /* for a shard */
} fk__shard_peer;

/* A reply while on_call makes it. */
typedef struct {
    fk_reply reply;
    alignas(8) char room[2][FK__MAX_COPIED_PART];
} fk__reply_buffer;

struct fk__shards {
    fk__loop_extension extension;
    fk_loop *loop;
    fk__sharing *sharing;
    fk__shard_config config;
    uint64_t self; /* this worker's number */
    unsigned count;
    fk_time call_timeout;
    bool is_stopped;

    bool in_callback;           /* of the program, so local calls wait */
    fk__reply_buffer *replying; /* during on_call */

    LIST_HEAD(, fk__shard_peer) peers;
    TAILQ_HEAD(, fk_shard) waiting; /* the shards that have unsent calls */
    fk__calls by_age;               /* the calls that can time out */
    fk_timer expiry;

    fk__poll_hook hook;
    fk_watch wakeup;
    fk_task exchange, next_turn, check_copies;
    fk_timer poll;      /* for what no wake-up announces */
    bool is_exchanging; /* and so will flush */
    bool is_short;      /* of memory for a reply, so reading waits for the poll */
    uint64_t changes;   /* the table's, when it was last looked at */

    struct {
        fk_shard *shard; /* NULL if there is none */
        uint64_t taker;
        fk_time deadline;
    } offer;

    bool has_all; /* the shards that it should take, until the table next changes */
    unsigned next_to_take;
    fk_time take_at; /* ask for no shard before then */

    fk__followers strays; /* that are to move */
    fk_timer gather;

    fk_shard all[];
};

/* NULL if the loop has none. */
static inline fk__shards *fk__shards_of(fk_loop *loop)
{
    const fk__sharing *sharing = (fk__sharing *)*fk__loop_extension_of(loop);

    return sharing ? (fk__shards *)sharing->shards : NULL;
}

static inline fk__ownership fk__ownership_of(const fk_shard *shard)
{
    return FK__LOAD(shard->shards->config.table->owners[shard->number]);
}

/* The living worker with this number, if it has shards; or NULL. */
static inline fk__shard_peer *fk__shard_peer_of(const fk__shards *shards, uint64_t number)
{
    const fk__peer *peer = shards->sharing->peers.by_index[fk__index_of(number)];

    return peer && peer->number == number ? (fk__shard_peer *)peer->mailbox : NULL;
}

/* Has calls sent at the end of this turn. */
static inline void fk__shards_schedule(fk__shards *shards)
{
    if (!shards->is_exchanging)
        fk_task_queue_tail(shards->loop, &shards->exchange);
}

/* Has the table and the mailboxes looked at again soon. */
static inline void fk__shards_poll_soon(fk__shards *shards)
{
    if (!fk_timer_is_pending(&shards->poll))
        fk_timer_start(shards->loop, &shards->poll, FK__SHARING_RETRY);
}

/* shard.c */

enum {
    FK__SHARDS_OWNED,
    FK__LOCAL_CALLS,
    FK__REMOTE_CALLS,
    FK__FAILED_CALLS,
    FK__SHARD_MOVES,
    FK__SHARD_LOSSES,
    FK__SHARD_METRICS,
};

extern fk_metric fk__shard_metrics[FK__SHARD_METRICS];

/* Tells every worker, this one too, that the table has changed. */
void fk__shards_announce(fk__shards *shards);

void fk__shard_init(fk_shard *shard, fk__shards *shards, unsigned number);

/* Starts a shard whose ownership is `seen`, unless that has changed. Returns 0 or -ENOMEM. */
int fk__shard_start(fk_shard *shard, fk__ownership seen);

/* Calls on_stop, unless the shard is absent. */
void fk__shard_stop(fk_shard *shard);

/* Calls on_call. Pair with fk__reply_drop(). */
void fk__shard_run(fk_shard *shard, fk_payload request, fk__reply_buffer *out);
void fk__reply_drop(fk_reply *reply);

/* Marks a shard that is serving as moving. Thawing ends a move, whichever way it has gone. */
void fk__shard_freeze(fk_shard *shard);
void fk__shard_thaw(fk_shard *shard);

/*
 * Freezes and saves a shard for a program with those versions. Returns 0, or -errno and thaws it.
 */
int fk__shard_save(fk_shard *shard, fk__shard_versions taker, fk_buf *state);

/* Restores an absent shard, and commits the move or cancels it. Returns 0 or -errno. */
int fk__shard_restore(fk_shard *shard, fk_bytes state);

/* Restores an absent shard only to see that it can, and cancels the move. Returns 0 or -errno. */
int fk__shard_try(fk_shard *shard, fk_bytes state);

/* Serves a copy again if the master has given the shard back. Returns whether it did. */
bool fk__shard_take_back(fk_shard *shard);

/* Does that for all the copies, and stops those that are no longer needed, one in each turn. */
void fk__copies_check(fk__shards *shards);

/* Cancels the move that a saved state belongs to. */
void fk__shard_decline(fk_shard *shard, fk_bytes state);

/* call.c */

typedef void (*fk__on_answer)(void *arg, const fk_reply *reply);

/* Whether a call would run and be answered at once. */
static inline bool fk__shard_is_ready(const fk_shard *shard)
{
    return shard->phase == FK__SHARD_SERVING && TAILQ_EMPTY(&shard->calls) &&
           !shard->shards->in_callback;
}

/* Whether its callers should wait. */
bool fk__shard_is_behind(const fk_shard *shard);

/* Finds a shard to call. Returns 0, -ENOENT, -EINVAL or -ESHUTDOWN. */
int fk__shard_find(fk_loop *loop, unsigned number, fk_shard **out);

/* Makes a CALL or a TAKE. Returns 0 or -ENOMEM. */
int fk__call(fk_shard *shard, fk__mail_kind kind, fk_payload request, fk__on_answer on_answer,
             void *arg);

/* The steps of a turn: reads the mailboxes, and then runs or sends the calls that wait. */
void fk__calls_receive(fk__shards *shards);
void fk__calls_dispatch(fk__shards *shards);

/* Fails the calls whose deadline is not after `now`, and sets the timer for the next. */
void fk__calls_expire(fk__shards *shards, fk_time now);

/* Fails every call, and closes the mailboxes. */
void fk__calls_stop(fk__shards *shards);

/* Ends this worker's offer, if it has been committed or cancelled, or its taker is gone or late. */
void fk__offer_check(fk__shards *shards);

/* move.c: starts this worker's orphans, and asks for one of the shards that others have for it. */
void fk__shards_take(fk__shards *shards);

/* follow.c */

/* A channel's part. Starts zeroed but for `ctx`. */
typedef struct fk__follower {
    fk_ctx *ctx;
    fk_shard *shard;     /* NULL if it follows none */
    fk__followers *list; /* its shard's, or the strays */
    TAILQ_ENTRY(fk__follower) link;
    fk_time since; /* when it became a stray */
} fk__follower;

void fk__followers_init(fk__shards *shards);

/* `shard` may be NULL. */
void fk__follow(fk__follower *follower, fk_shard *shard);

/* Starts to move the followers of shards that are elsewhere. */
void fk__followers_check(fk__shards *shards);

#endif
