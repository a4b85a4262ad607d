/*
 * Shards: state in memory that is split by key among the workers, and outlives each of them.
 *
 * A shard has one owner at a time, so its state needs no lock. Any worker can call it. On a reload,
 * an upgrade or a change in the number of workers it moves, and calls to it wait meanwhile. If its
 * worker dies it starts again, empty. Name its handler in fk_server's `shards`.
 *
 * A call runs at most once. Calls from one channel to one shard run in order, even if either moves.
 * Calls to different shards may run in any order. Use all this on the loop's own thread.
 */
#ifndef FYKE_SHARD_H
#define FYKE_SHARD_H

#include <fyke/future.h>
#include <fyke/pipeline.h>

#include <errno.h>

#ifdef __cplusplus
extern "C" {
#endif

enum {
    FK_MAX_SHARDS = 4096,
    FK_SHARD_TIMERS = 4,
    FK_CALL_TIMED_OUT = -ETIME, /* the call did not run, and never will */
    FK_CALL_LOST = -EOWNERDEAD, /* it may have run, but its reply is lost or late */
};

typedef struct fk_shard fk_shard;

/*
 * A request or a reply. Either part may be empty. There are two, so that a few fields can go with a
 * stored value that is not copied. A `head` that is aligned to 8 arrives so, and may be a struct.
 */
typedef struct {
    fk_bytes head, body;
} fk_payload;

/* One constant table serves every shard. on_call, on_save and on_restore are required. */
typedef struct {
    unsigned count;       /* 0 is 256, or the first --workers if more. A change takes a restart */
    size_t state_size;    /* zeroed memory for each shard: see fk_shard_state() */
    fk_time call_timeout; /* how long a call waits for its reply; 0 is 5 s */

    /* It starts empty: with the server, or because its state was `lost`, as when a worker died. */
    void (*on_start)(fk_shard *shard, bool lost);

    /* Returns the reply's `result`. The request is lent; fk_keep() copies it to this worker. */
    int (*on_call)(fk_shard *shard, fk_payload request);

    void (*on_timer)(fk_shard *shard, unsigned timer);

    /*
     * Moving. on_save appends to `state`, for which there is room beyond the budget, and must
     * change nothing. on_restore gets those bytes, lent, in place of on_start. fyke/migration.h has
     * helpers for both. Each returns 0, or -errno: the shard then stays where it is, and a reload
     * is undone. A reload first tries each state in the new worker and discards it, so on_restore
     * should do nothing but build the state.
     */
    int (*on_save)(fk_shard *shard, unsigned version, fk_buf *state);
    int (*on_restore)(fk_shard *shard, unsigned version, fk_bytes state);

    /* Free the state. It follows each on_start and on_restore, even one that failed. */
    void (*on_stop)(fk_shard *shard);

    /*
     * The newest and the oldest version of the state that this program knows; 0 is 1, and the same
     * as the newest. A move uses the newest `version` that both workers know. So on_save must write
     * the older ones too, or undoing a failed upgrade could not take the shards back. Old and new
     * workers call each other during an upgrade, so their requests must be compatible as well.
     *
     * An upgrade to a program with no version in common fails its trial, unless `may_start_empty`.
     */
    unsigned state_version, oldest_state_version;
    bool may_start_empty;

    uint64_t reserved_[4];
} fk_shard_handler;

/* For the handler's functions. A fk_shard * is valid until on_stop returns. */

void *fk_shard_state(fk_shard *shard);
unsigned fk_shard_number(const fk_shard *shard);
fk_loop *fk_shard_loop(const fk_shard *shard);

/*
 * In on_call: sets the reply, which is otherwise empty. The bytes are lent, and may be on the
 * stack. A part above 2 KiB that is kept in the pool is not copied, even for another worker, whose
 * socket sends it from this one's arena. So never change such bytes afterwards: replace them.
 */
void fk_shard_reply(fk_shard *shard, fk_payload reply);

/*
 * Calls on_timer once after `delay`. `timer` is below FK_SHARD_TIMERS. Setting it again replaces
 * it, and FK_NEVER cancels it. Timers move with the shard, and none runs while it moves. Change the
 * state only from the handler's functions: what else changes after on_save does not move.
 */
void fk_shard_set_timer(fk_shard *shard, unsigned timer, fk_time delay);

/* For on_stop: whether the state lives on in another worker, so that only a copy ends here. */
bool fk_shard_has_moved(const fk_shard *shard);

/* Finding a shard. These need a loop that has shards. */

unsigned fk_shard_count(fk_loop *loop);

/* Clients cannot predict it, and it stays the same until the server is restarted. */
unsigned fk_shard_of(fk_loop *loop, fk_bytes key);

/* The keyed hash behind that. Its top 32 bits choose the shard, so index a table by the others. */
uint64_t fk_shard_hash(fk_loop *loop, fk_bytes key);

/* Whether this worker owns the shard just now. */
bool fk_shard_is_local(fk_loop *loop, unsigned shard);

/* Calling. Requests are lent, and as in a reply, kept bytes must not change afterwards. */

typedef struct {
    int result;          /* of on_call; or FK_CALL_TIMED_OUT or FK_CALL_LOST, with no bytes */
    unsigned shard;      /* that was called */
    uint64_t tag;        /* as given to fk_call() */
    fk_bytes head, body; /* lent */
} fk_reply;

/*
 * The stage that a channel needs to call or follow shards. Named "shards". Put it before the
 * handlers that call. It keeps a channel's responses in order: while calls are unanswered, what
 * those handlers write outside on_reply waits behind the replies, and so does a close. The channel
 * moves only when every call is answered, so a handler that does nothing else can use
 * fk_save_nothing.
 */
fk_stage fk_shards(void);

/*
 * Calls a shard from any context that is not offloaded. on_reply gets that context, and the
 * channel's replies come in the order of its calls. If the shard is local and nothing is waiting,
 * all this happens before fk_call() returns, with no allocation. A call that is made from on_reply
 * or from a shard's function always runs later.
 *
 * The call runs even if the channel ends. Once the handler is removed it gets no reply, so `tag`
 * must own nothing. With a NULL on_reply, FK_CALL_TIMED_OUT, FK_CALL_LOST and -ENOMEM fail the
 * channel, and other replies are dropped. A call that cannot be made fails it too: -ENOENT without
 * the stage or shards, -EINVAL for no such shard, or -ENOMEM.
 *
 * The channel is paused while 128 of its calls wait, or as many as make 1 MiB with replies like the
 * recent ones; and while the shard is behind.
 */
typedef void (*fk_on_reply)(fk_ctx *ctx, const fk_reply *reply);
void fk_call(fk_ctx *ctx, unsigned shard, fk_payload request, fk_on_reply on_reply, uint64_t tag);

/* Calls every shard, from 0 up, so the last reply is that of fk_shard_count() - 1. */
void fk_call_all(fk_ctx *ctx, fk_payload request, fk_on_reply on_reply, uint64_t tag);

/*
 * A call without a channel. A worker's calls to one shard run and are answered in order, and it
 * does not exit before that. on_reply may be NULL. It is called once, perhaps before this returns,
 * unless this returns an error: -EAGAIN while the shard is behind, -ENOENT, -EINVAL, -ENOMEM, or
 * -ESHUTDOWN from on_worker_stop on. A shard that calls may have moved before the reply, so `arg`
 * must not point into its state.
 */
int fk_loop_call(fk_loop *loop, unsigned shard, fk_payload request,
                 void (*on_reply)(void *arg, const fk_reply *reply), void *arg);

/*
 * The same, with the result or the error in a future. The reply's head and body are appended to
 * `reply`, unless that is NULL. It must last until the future is done.
 */
fk_future *fk_future_call(fk_loop *loop, unsigned shard, fk_payload request, fk_buf *reply);

/*
 * Moves the connection to the worker that owns the shard, soon, and again whenever the shard moves.
 * That makes its calls local. They work from anywhere meanwhile, and if the connection cannot move
 * (fyke/migration.h). A channel follows one shard, or FK_NO_SHARD. It fails as fk_call() does.
 */
#define FK_NO_SHARD (~0U)
void fk_follow(fk_ctx *ctx, unsigned shard);

/* Outside a server, and in tests with fyke/embedded.h. */

/*
 * Gives a loop that is not a worker's its own shards, until it is freed. Returns 0, -EINVAL having
 * logged why, -EEXIST or -ENOMEM.
 */
int fk_shards_start(fk_loop *loop, const fk_shard_handler *handler);

/*
 * On such a loop, these act out what happens in a server. While a shard is suspended, its calls and
 * timers wait, as they do for a slow worker. A move saves the shard, restores it and stops the old
 * copy. Given another `handler`, the shard has that one from then on, as after an upgrade. It
 * returns 0, or -errno with the shard as it was: -EPROTO if there is no version in common. A loss
 * stops the shard and starts it empty.
 */
void fk_shard_suspend(fk_loop *loop, unsigned shard, bool suspended);
int fk_shard_move(fk_loop *loop, unsigned shard, const fk_shard_handler *handler);
void fk_shard_lose(fk_loop *loop, unsigned shard);

#ifdef __cplusplus
}
#endif

#endif
