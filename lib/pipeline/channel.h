/* Channels and contexts from the inside: for this folder, and for the transports in lib/net. */
#ifndef LIB_PIPELINE_CHANNEL_H
#define LIB_PIPELINE_CHANNEL_H

#include "lib/loop/internal.h"

#include <fyke/pipeline.h>

#include <stdalign.h>

typedef struct fk__channel fk__channel;
typedef struct fk__event fk__event;

/*
 * Contexts form a ring, whose head is both ends of the pipeline: events start and finish there.
 * A removed context stays linked, deaf, until the turn ends: so it can still pass events on.
 *
 * Every connection has several, so what only some need follows in the same allocation: a driver,
 * then the handler's state, then a name.
 */
struct fk_ctx {
    fk_ctx *prev, *next;
    fk__channel *channel;
    const fk_handler *handler;
    const void *cfg;
    fk_time deadline;
    uint32_t generation;
    uint16_t mask; /* a bit for each kind of event that it takes */
    bool driven : 1;
    bool named : 1;
    bool copied : 1; /* `cfg` is from fk__config_keep() */
    bool running : 1;
    bool pausing : 1;
    bool full : 1;    /* of output, so the channel is unwritable */
    bool held : 1;    /* it has work out: its driver is asked to leave, and removes it later */
    bool leaving : 1; /* it has been asked */
    bool removed : 1;
    bool replaced : 1; /* by the context after it */
    bool finished : 1; /* on_removed is not, or no longer, owed */
};

/* Takes the events of a context that is `driven`, in the place of its handler. */
typedef void (*fk__driver)(fk_ctx *ctx, const fk__event *event);

enum {
    FK__STATE_OFFSET =
        (sizeof(fk_ctx) + sizeof(fk__driver) + alignof(max_align_t) - 1) & -alignof(max_align_t)
};

static inline fk__driver *fk__driver_of(const fk_ctx *ctx)
{
    return (fk__driver *)((char *)ctx + sizeof *ctx);
}

/* For a context that has state. */
static inline void fk__drive(fk_ctx *ctx, fk__driver driver)
{
    *fk__driver_of(ctx) = driver;
    ctx->driven = true;
}

static inline void *fk__state(const fk_ctx *ctx)
{
    return (char *)ctx + FK__STATE_OFFSET;
}

/*
 * The head's handler. It takes outbound events, and the inbound ones that no other handler took.
 * Its state is aligned only as a pointer is. Its own two functions may be NULL.
 */
typedef struct {
    fk_handler handler;
    void (*on_wake)(fk_ctx *head);         /* a pause ended, or it called fk__channel_wake() */
    int (*descriptor)(const fk_ctx *head); /* -1 while it has none */
} fk__transport;

struct fk__channel {
    fk__registration resident;
    fk_loop *loop;
    struct fk__attribute *attributes;
    int error; /* to fire before it ends */
    uint16_t pauses;
    bool off_loop : 1; /* a stand-in on another thread, whose marks are carried to the real one */
    bool active : 1;
    bool unwritable : 1;
    bool closing : 1; /* set by the transport: it takes no more writes, and fires no more reads */
    bool ended : 1;
    bool end_fired : 1;
    bool faulted : 1; /* an error has reached the far end */
    bool moving : 1;  /* the worker has asked for its state, and will ask again */
    bool moved : 1;   /* it ended by going to another worker */
    bool flush_wanted : 1;
    bool waking : 1; /* the last pause has ended, and decoders have yet to run again */
    bool wake_wanted : 1;
    fk_task task;   /* to wake; or at the end of the turn to flush, free what was removed, or end */
    fk_timer timer; /* at or before the earliest deadline of any context */
    fk_ctx head;    /* last, since its state follows */
};

static inline fk_ctx *fk__head_of(const fk_ctx *ctx)
{
    return &ctx->channel->head;
}

/* For walking the ring once: the next context, or NULL after the last. */
static inline fk_ctx *fk__after(const fk_ctx *ctx)
{
    return ctx->next == fk__head_of(ctx) ? NULL : ctx->next;
}

static inline const fk__transport *fk__transport_of(const fk__channel *channel)
{
    return (const fk__transport *)channel->head.handler;
}

/* What a real transport does with the inbound events that no handler took. */
void fk__unhandled_read(fk_ctx *head, fk_msg msg);
void fk__unhandled_error(fk_ctx *head, int err);
#define FK__UNHANDLED                                                                              \
    .on_read = fk__unhandled_read, .on_input_end = fk_close, .on_error = fk__unhandled_error

/* Makes a channel of only its head. Returns 0, -ENOMEM or -ESHUTDOWN. */
int fk__channel_new(fk__channel **out, fk_loop *loop, const fk__transport *transport,
                    const void *cfg);

/* Adds stages, which may be NULL, at the far end. Returns 0, or -errno with the channel aborted. */
int fk__channel_add(fk__channel *channel, const fk_stage *stages);

/* The same without copying their options, which must outlive the channel. */
int fk__channel_add_borrowed(fk__channel *channel, const fk_stage *stages);

/* A reference to the last handler that is not removed. */
fk_ref fk__channel_last(const fk__channel *channel);

/* Fires on_active, unless the channel is already closing. */
void fk__channel_activate(fk__channel *channel);

/* Has what is marked dealt with at the end of this turn. */
void fk__channel_settle_later(fk__channel *channel);

/* Has the transport flushed at the end of this turn. */
void fk__channel_flush_later(fk__channel *channel);

/* Has on_wake called from a task, and then the decoders run again. */
void fk__channel_wake(fk__channel *channel);

/* Takes back one of `pauses`. */
void fk__channel_end_pause(fk__channel *channel);

/* The channel in a slot below fk__loop_registry_size(), or NULL. */
static inline fk__channel *fk__channel_at(const fk_loop *loop, uint32_t slot)
{
    return (fk__channel *)fk__loop_registered_at(loop, slot);
}

#endif
