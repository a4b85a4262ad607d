/*
 * Passing events along a pipeline. An event goes to the next context whose mask has its bit. Each
 * public function is one specialised copy of that walk, so passing an event costs no switch.
 */
#include "lib/pipeline/event.h"

#include "lib/buffer/block.h"

#include <fyke/log.h>

#include <assert.h>
#include <errno.h>

/* Inlined into each fk_fire function, where the kind is a constant and the switch folds away. */
#define ALWAYS_INLINE static inline __attribute__((always_inline))

static unsigned bit_if(bool wanted, fk__event_kind kind)
{
    return wanted ? FK__BIT(kind) : 0;
}

unsigned fk__event_mask(const fk_handler *handler)
{
    return bit_if(handler->on_active, FK__ACTIVE) | bit_if(handler->on_read, FK__READ) |
           bit_if(handler->on_read_complete, FK__READ_COMPLETE) |
           bit_if(handler->on_input_end, FK__INPUT_END) | bit_if(handler->on_event, FK__EVENT) |
           bit_if(handler->on_writability, FK__WRITABILITY) | bit_if(handler->on_drain, FK__DRAIN) |
           bit_if(handler->on_error, FK__ERROR) | bit_if(handler->on_inactive, FK__INACTIVE) |
           bit_if(handler->on_write, FK__WRITE) | bit_if(handler->on_flush, FK__FLUSH) |
           bit_if(handler->on_close, FK__CLOSE) | bit_if(handler->on_deadline, FK__DEADLINE);
}

const char *fk__event_name(unsigned kind)
{
    static const char *const names[] = {
        "active",   "read",   "read_complete", "input_end", "event", "writability",
        "drain",    "error",  "inactive",      "write",     "flush", "close",
        "deadline", "resume", "removed",       "added",     "save",  "restore",
    };
    static_assert(sizeof names / sizeof *names == FK__RESTORE + 1, "each kind has a name");
    static_assert((int)FK__RESTORE < FK__STALL_EVENTS, "the stall detector can note each kind");

    return kind <= FK__RESTORE ? names[kind] : "?";
}

ALWAYS_INLINE void call(fk_ctx *ctx, const fk__event *event)
{
    const fk_handler *handler = ctx->handler;

    // clang-format off
    switch (event->kind) {
    case FK__ACTIVE:        handler->on_active(ctx); break;
    case FK__READ:          handler->on_read(ctx, event->msg); break;
    case FK__READ_COMPLETE: handler->on_read_complete(ctx); break;
    case FK__INPUT_END:     handler->on_input_end(ctx); break;
    case FK__EVENT:         handler->on_event(ctx, event->msg); break;
    case FK__WRITABILITY:   handler->on_writability(ctx, event->value); break;
    case FK__DRAIN:         handler->on_drain(ctx); break;
    case FK__ERROR:         handler->on_error(ctx, event->value); break;
    case FK__INACTIVE:      handler->on_inactive(ctx); break;
    case FK__WRITE:         handler->on_write(ctx, event->msg); break;
    case FK__FLUSH:         handler->on_flush(ctx); break;
    case FK__CLOSE:         handler->on_close(ctx); break;
    case FK__DEADLINE:      handler->on_deadline(ctx); break;
    case FK__RESUME:        break;
    case FK__REMOVED:       if (handler->on_removed) handler->on_removed(ctx); break;
    }
    // clang-format on
}

void fk__event_call(fk_ctx *ctx, const fk__event *event)
{
    call(ctx, event);
}

void fk__event_finish_removal(fk_ctx *ctx)
{
    if (ctx->running || ctx->state == FK__CONTEXT_REMOVED)
        return;
    ctx->state = FK__CONTEXT_REMOVED;
    if (!ctx->has_interceptor && !ctx->handler->on_removed)
        return;

    fk__stall_call outer = fk__event_begin(ctx, FK__REMOVED);
    (ctx->has_interceptor ? *fk__interceptor_of(ctx)
                          : fk__event_call)(ctx, &(fk__event){ .kind = FK__REMOVED });
    fk__stall_set_handler(outer);
}

/* A decoder's interceptor would only pass the other kinds on to the handler. */
ALWAYS_INLINE bool is_intercepted(const fk_ctx *ctx, fk__event_kind kind)
{
    return ctx->has_interceptor && (kind == FK__READ || kind == FK__INPUT_END ||
                                    kind == FK__RESUME || !ctx->handler->on_decode);
}

/* Out of line, so that other calls put no event on the stack, and need no stack protector. */
__attribute__((noinline)) static void call_interceptor(fk_ctx *ctx, fk__event_kind kind, int value,
                                                       fk_msg msg)
{
    (*fk__interceptor_of(ctx))(ctx, &(fk__event){ kind, value, msg });
}

ALWAYS_INLINE void deliver(fk_ctx *ctx, fk__event event)
{
    bool was_running = ctx->running;
    /* The time of a transport, or of an untimed handler, is charged to whoever called it. */
    bool timed = !ctx->handler->untimed && ctx != fk__head_of(ctx);
    fk__stall_call outer = timed ? fk__event_begin(ctx, event.kind) : 0;

    ctx->running = true;
    if (is_intercepted(ctx, event.kind))
        call_interceptor(ctx, event.kind, event.value, event.msg);
    else
        call(ctx, &event);
    ctx->running = was_running;
    if (timed)
        fk__stall_set_handler(outer);
    if (fk__is_removed(ctx))
        fk__event_finish_removal(ctx);
}

ALWAYS_INLINE bool takes(const fk_ctx *ctx, fk__event_kind kind)
{
    return ctx->mask & FK__BIT(kind);
}

void fk__event_notify(fk_ctx *ctx, fk__event_kind kind)
{
    if (takes(ctx, kind))
        deliver(ctx, (fk__event){ .kind = kind });
}

/* Peers vanish all the time, and an operator can do nothing about it. */
static bool is_routine(const fk_ctx *ctx, int err)
{
    return fk_is_active(ctx) &&
           (err == -ECONNRESET || err == -ECONNABORTED || err == -EPIPE || err == -ETIMEDOUT);
}

void fk__unhandled_error(fk_ctx *ctx, int err)
{
    fk_log(is_routine(ctx, err) ? FK_LOG_DEBUG : FK_LOG_WARN, "closing a channel: %s",
           strerror(-err));
    ctx->channel->unhandled_error = true;
    fk_close(ctx);
}

ALWAYS_INLINE void unhandled(fk_ctx *head, fk__event event)
{
    if (event.kind == FK__READ)
        fk_log(FK_LOG_DEBUG, "no handler read a message of type %s", event.msg.type->name);
    else if (event.kind == FK__INPUT_END)
        fk_close(head);
    else if (event.kind == FK__ERROR)
        fk__unhandled_error(head, event.value);
}

ALWAYS_INLINE void pass_inward(fk_ctx *from, fk__event event)
{
    fk_ctx *ctx = from->next;

    while (!takes(ctx, event.kind) && ctx != fk__head_of(from))
        ctx = ctx->next;
    if (takes(ctx, event.kind))
        deliver(ctx, event);
    else if (!fk__is_removed(ctx))
        unhandled(ctx, event);
}

ALWAYS_INLINE void pass_outward(fk_ctx *from, fk__event event)
{
    fk_ctx *ctx = from->replaced ? from->next : from->prev;

    while (!takes(ctx, event.kind) && ctx != fk__head_of(from))
        ctx = ctx->prev;
    if (takes(ctx, event.kind))
        deliver(ctx, event);
}

/* See fk__lending_copies. A message that cannot be kept is passed as it is. */
__attribute__((cold, noinline)) static void pass_copy(fk_ctx *from, fk__event_kind kind, fk_msg msg)
{
    fk_msg copy;
    bool was_sharing = fk__block_allow_sharing(false);
    int err = fk_msg_keep(&copy, msg);

    fk__block_allow_sharing(was_sharing);
    fk__event_pass(from, &(fk__event){ .kind = kind, .msg = err ? msg : copy });
    fk_msg_drop(&copy);
}

ALWAYS_INLINE void lend_inward(fk_ctx *from, fk__event_kind kind, fk_msg msg)
{
    if (fk__lending_copies)
        pass_copy(from, kind, msg);
    else
        pass_inward(from, (fk__event){ .kind = kind, .msg = msg });
}

void fk_fire_active(fk_ctx *ctx)
{
    pass_inward(ctx, (fk__event){ .kind = FK__ACTIVE });
}

void fk_fire_read(fk_ctx *ctx, fk_msg msg)
{
    lend_inward(ctx, FK__READ, msg);
}

void fk_fire_read_complete(fk_ctx *ctx)
{
    pass_inward(ctx, (fk__event){ .kind = FK__READ_COMPLETE });
}

void fk_fire_input_end(fk_ctx *ctx)
{
    pass_inward(ctx, (fk__event){ .kind = FK__INPUT_END });
}

void fk_fire_event(fk_ctx *ctx, fk_msg event)
{
    lend_inward(ctx, FK__EVENT, event);
}

void fk_fire_writability(fk_ctx *ctx, bool writable)
{
    pass_inward(ctx, (fk__event){ .kind = FK__WRITABILITY, .value = writable });
}

void fk_set_full(fk_ctx *ctx, bool full)
{
    fk__channel *channel = ctx->channel;
    bool unwritable = false;

    assert(!channel->is_proxy && "an offloaded handler cannot make its channel unwritable");
    ctx->full = full && !fk__is_removed(ctx);
    for (const fk_ctx *each = &channel->head; each; each = fk__after(each))
        unwritable |= each->full;
    if (channel->unwritable == unwritable || !fk_is_open(ctx))
        return;
    channel->unwritable = unwritable;
    if (!channel->restoring_head)
        fk_fire_writability(&channel->head, !unwritable);
}

void fk_fire_drain(fk_ctx *ctx)
{
    pass_inward(ctx, (fk__event){ .kind = FK__DRAIN });
}

void fk_fire_error(fk_ctx *ctx, int err)
{
    assert(err < 0 && "an error is a negative errno");
    pass_inward(ctx, (fk__event){ .kind = FK__ERROR, .value = err });
}

void fk_fire_inactive(fk_ctx *ctx)
{
    pass_inward(ctx, (fk__event){ .kind = FK__INACTIVE });
}

void fk_write(fk_ctx *ctx, fk_msg msg)
{
    pass_outward(ctx, (fk__event){ .kind = FK__WRITE, .msg = msg });
}

/* A message, so that it keeps its place behind what other handlers still hold. */
const fk_type fk_output_end_type = { .name = "end of output" };

void fk_end_output(fk_ctx *ctx)
{
    ctx->output_ended = true;
    fk__channel_stop_producers(ctx->channel);
    fk_write(ctx, (fk_msg){ .type = &fk_output_end_type });
}

void fk_flush(fk_ctx *ctx)
{
    pass_outward(ctx, (fk__event){ .kind = FK__FLUSH });
}

void fk_close(fk_ctx *ctx)
{
    if (fk_is_open(ctx))
        pass_outward(ctx, (fk__event){ .kind = FK__CLOSE });
}

void fk__event_pass(fk_ctx *from, const fk__event *event)
{
    if (event->kind == FK__CLOSE)
        fk_close(from);
    else if (FK__BIT(event->kind) & FK__OUTBOUND)
        pass_outward(from, *event);
    else
        pass_inward(from, *event);
}
