/*
 * Handlers. A channel is a connection and its pipeline: a list of handlers, of which the first is
 * the socket, or another transport (fyke/transport.h). Inbound events travel away from the socket
 * and outbound ones towards it. Each goes to the next handler that has a function for it, and no
 * further unless that handler passes it on.
 *
 *   1. Arguments are lent until the call returns. To hold one longer, keep it; drop what you kept.
 *   2. Nothing is freed under you: closing and removing take effect after your function returns.
 *   3. Store a fk_ref, never a fk_ctx *.
 *   4. Pipeline calls return nothing: a failure travels as an error on its channel.
 */
#ifndef FYKE_HANDLER_H
#define FYKE_HANDLER_H

#include <fyke/buf.h>
#include <fyke/loop.h>
#include <fyke/message.h>

#include <sys/types.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A handler's place in one pipeline. */
typedef struct fk_ctx fk_ctx;

/* See `copy_config` below. */
typedef struct fk_copier fk_copier;

/* One constant table serves every channel. Any function may be NULL. */
typedef struct fk_handler {
    const char *name;
    size_t state_size; /* zeroed memory for each channel: see fk_state() */

    /* First and last. If on_added returns -errno the handler is not added, and that is all. */
    int (*on_added)(fk_ctx *ctx, const void *cfg);
    void (*on_removed)(fk_ctx *ctx);

    /* Inbound. */
    void (*on_active)(fk_ctx *ctx);
    void (*on_read)(fk_ctx *ctx, fk_msg msg);
    void (*on_read_complete)(fk_ctx *ctx);              /* a batch of reads is over */
    void (*on_input_end)(fk_ctx *ctx);                  /* unhandled, it closes the channel */
    void (*on_event)(fk_ctx *ctx, fk_msg event);        /* whatever handlers tell each other */
    void (*on_writability)(fk_ctx *ctx, bool writable); /* output has crossed a water mark */
    void (*on_drain)(fk_ctx *ctx);                      /* the server is stopping: finish, close */
    void (*on_error)(fk_ctx *ctx, int err);             /* unhandled, it is logged and closes */
    void (*on_inactive)(fk_ctx *ctx);                   /* closed; only follows on_active */

    /*
     * A decoder has this for bytes; other messages go to its on_read, or past it. `in` is all the
     * input that it has not consumed. It returns how much it consumed, and is called again with the
     * rest; or 0, to wait for more; or -errno, to fire that error and discard all further input.
     * It is not called while the channel is paused or closing. What it has not consumed when it is
     * removed goes to the next handler.
     */
    ssize_t (*on_decode)(fk_ctx *ctx, fk_bytes in);

    /*
     * For a decoder that consumes part of a message and stores it: the memory that takes. When
     * memory is short, the decoders of accepted channels whose input has been unfinished for
     * longest get on_error with -ENOMEM, and no more input. Free what is stored during that call.
     */
    size_t (*held_input)(fk_ctx *ctx);

    /* Outbound. */
    void (*on_write)(fk_ctx *ctx, fk_msg msg);
    void (*on_flush)(fk_ctx *ctx);
    void (*on_close)(fk_ctx *ctx);

    /* For a handler that holds writes back: how many bytes, for fk_queued_output() to count. */
    size_t (*held_output)(fk_ctx *ctx);

    /* For this handler alone: see fk_set_deadline(). */
    void (*on_deadline)(fk_ctx *ctx);

    /*
     * Moving to another worker: see fyke/migration.h. on_save appends to `state` and returns 0; or
     * -EAGAIN, to be asked again soon; or another -errno if the channel cannot move. Returning 0
     * must change nothing, for the move may not happen. on_restore gets that state in place of
     * on_active, before any input. It returns 0, or -errno to have the connection closed.
     */
    int (*on_save)(fk_ctx *ctx, fk_buf *state);
    int (*on_restore)(fk_ctx *ctx, fk_bytes state);

    /*
     * The version of what on_save writes, from 1, and the oldest that on_restore also reads, or 0.
     * At an upgrade, a channel whose state the new program does not read stays and gets on_drain.
     */
    unsigned state_version, oldest_state_version;

    /*
     * For a codec that never blocks: spares it the clock readings by which a stall is traced to a
     * handler. Its time then counts as its caller's.
     */
    bool untimed;

    /*
     * For a handler whose cfg is constant options: their size, which has them copied as fk_stage
     * says. If they hold pointers, copy_config replaces those in the copy by the calls below.
     */
    size_t config_size;
    void (*copy_config)(fk_copier *copier, void *config);

    /*
     * For a handler that adds others which its cfg names: each of those in turn, from index 0, and
     * then NULL. An upgrade compares the versions of their states too. `cfg` may be NULL.
     */
    const struct fk_handler *(*later_handler)(const void *cfg, size_t index);

    /*
     * Follows on_restore, with the same state and result, once every handler has had its own. Here
     * it can write through the handlers that it has just added, or add one that is new.
     */
    int (*on_restored)(fk_ctx *ctx, fk_bytes state);

    uint64_t reserved_[7];
} fk_handler;

/*
 * Each returns a copy that lasts as long as the options: of memory, a string, or a list of strings
 * that ends with NULL. NULL gives NULL. So does a lack of memory, and the stage is then not added.
 */
void *fk_copy_memory(fk_copier *copier, const void *from, size_t size);
const char *fk_copy_text(fk_copier *copier, const char *text);
const char *const *fk_copy_texts(fk_copier *copier, const char *const *texts);

/* The on_save of a handler that has no state, and leaves no work unfinished between its calls. */
int fk_save_nothing(fk_ctx *ctx, fk_buf *state);

/* The handler's own memory on this channel, valid until on_removed returns. */
void *fk_state(fk_ctx *ctx);

/* The `cfg` of the stage that added the handler. With a `config_size`, it is read-only. */
void *fk_config(const fk_ctx *ctx);

/* The loop that runs the channel. */
fk_loop *fk_loop_of(const fk_ctx *ctx);

/* Each of these passes an inbound event to the handlers after `ctx`. */
void fk_fire_active(fk_ctx *ctx);
void fk_fire_read(fk_ctx *ctx, fk_msg msg);
void fk_fire_read_complete(fk_ctx *ctx);
void fk_fire_input_end(fk_ctx *ctx);
void fk_fire_event(fk_ctx *ctx, fk_msg event);
void fk_fire_writability(fk_ctx *ctx, bool writable);
void fk_fire_drain(fk_ctx *ctx);
void fk_fire_error(fk_ctx *ctx, int err);
void fk_fire_inactive(fk_ctx *ctx);

/*
 * Passes a message to the handlers before `ctx`. The socket queues it, and sends what is queued
 * when the batch of reads or the turn ends. Writes to a socket that is closing are dropped.
 */
void fk_write(fk_ctx *ctx, fk_msg msg);

/* fk_write() for bytes. */
static inline void fk_write_bytes(fk_ctx *ctx, fk_bytes bytes)
{
    fk_write(ctx, FK_MSG(fk_bytes, &bytes));
}

/* Sends what is queued now, as far as the kernel takes it. */
void fk_flush(fk_ctx *ctx);

/* How many written bytes wait in the socket or in a handler such as TLS, apart from files. */
size_t fk_queued_output(const fk_ctx *ctx);

/*
 * Half-close: the peer reads the end of the stream after what is queued. Reading goes on, and later
 * writes are dropped. fk_is_writable() stays false from now on, for this handler and for all those
 * that have no on_write.
 */
void fk_end_output(fk_ctx *ctx);

/* The type of the message that fk_end_output() writes. It has no body. */
extern const fk_type fk_output_end_type;

/*
 * The peer has promised to send no more, so a close need not wait for it to close too. That holds
 * until more does arrive. It has no effect with another handler, such as TLS, before this one.
 */
void fk_expect_no_input(fk_ctx *ctx);

/* Stops reading, sends what is queued, then closes. Closing twice is harmless. */
void fk_close(fk_ctx *ctx);

/* Closes without asking any handler, and drops what is queued. A TCP peer may get a reset. */
void fk_abort(fk_ctx *ctx);

/* Aborts, and has the error fired from the socket's end before on_inactive. */
void fk_fail(fk_ctx *ctx, int err);

/* Whether on_active has been fired, here or in a worker that the channel came from. */
bool fk_is_active(const fk_ctx *ctx);

/* Whether the channel is neither closing nor closed. */
bool fk_is_open(const fk_ctx *ctx);

/* For on_close: whether the cause is an error that no handler took. */
bool fk_has_unhandled_error(const fk_ctx *ctx);

/*
 * An event, fired once when the peer has ended or reset its sending side. It comes before
 * on_input_end, and even while the channel is paused with input unread.
 */
typedef struct {
    char unused;
} fk_hangup;

extern const fk_type fk_hangup_type;

/* Whether that has happened. After a move, the event may have been fired in the old worker. */
bool fk_peer_has_hung_up(const fk_ctx *ctx);

/* False from when queued output passes the high water mark until it is below the low one. */
bool fk_is_writable(const fk_ctx *ctx);

/*
 * For a handler that holds writes back: the channel is unwritable while any handler is full, until
 * that one says otherwise or is removed. A change fires on_writability during the call.
 */
void fk_set_full(fk_ctx *ctx, bool full);

/*
 * Back-pressure. While any handler holds a pause, the socket is not read and decoders hand on no
 * more frames. A handler holds at most one, and loses it when removed. Input flows again soon after
 * the last fk_resume(), never inside it.
 */
void fk_pause(fk_ctx *ctx);
void fk_resume(fk_ctx *ctx);

/* Whether any handler holds a pause, the socket included. */
bool fk_is_paused(const fk_ctx *ctx);

/*
 * Calls on_deadline once, `delay` after fk_loop_now(). Each handler has one deadline, which a new
 * one replaces and FK_NEVER or removal cancels. It is cheap enough to set for every message.
 */
void fk_set_deadline(fk_ctx *ctx, fk_time delay);

/* For a decoder: waiting with more input than this is the error -EMSGSIZE. 16 MiB at first. */
void fk_limit_input(fk_ctx *ctx, size_t size);

/* For a decoder, outside on_decode: the input that it has not consumed, lent until more comes. */
fk_bytes fk_pending_bytes(const fk_ctx *ctx);

/* A weak reference to a handler on a channel. A zeroed one refers to nothing. */
typedef struct {
    fk_loop *loop;
    uint32_t slot;
    uint32_t generation;
} fk_ref;

/* A reference that is safe to store for as long as the loop exists. It needs no release. */
fk_ref fk_ref_of(const fk_ctx *ctx);

/* On the loop's thread: the context, good until your function returns, or NULL if it is gone. */
fk_ctx *fk_ref_get(fk_ref ref);

#ifdef __cplusplus
}
#endif

#endif
