/*
 * A channel's futures. Their promises are kept in one of its attributes, so a channel that asks for
 * none pays nothing. Closing the channel completes every future that is still pending.
 *
 * fk_when_written() writes a barrier, which the transport reports when it gets there. A barrier is
 * only a number, so handlers can queue, copy or lose it at no risk.
 */
#include "lib/pipeline/channel.h"

#include <fyke/attribute.h>
#include <fyke/completion.h>

#include <bsd/sys/queue.h>
#include <errno.h>

typedef uint32_t fk_write_barrier;

struct pending_write {
    STAILQ_ENTRY(pending_write) link;
    fk_write_barrier barrier;
    fk_promise *promise;
};

typedef struct {
    const fk__channel *channel;
    fk_promise *active, *closed;
    STAILQ_HEAD(, pending_write) writes;
} promises;

struct continuation {
    fk_ref handler;
    void (*then)(fk_ctx *ctx, int result);
};

const fk_type fk_write_barrier_type = { .name = "write barrier", .size = sizeof(fk_write_barrier) };

static void complete_and_free(fk_promise *promise, int result)
{
    if (promise)
        fk_promise_complete(promise, result);
    fk_promise_free(promise);
}

static void complete_write(promises *all, struct pending_write *write, int result)
{
    STAILQ_REMOVE(&all->writes, write, pending_write, link);
    complete_and_free(write->promise, result);
    fk_free(write);
}

static int init_promises(void *copy)
{
    STAILQ_INIT(&((promises *)copy)->writes);
    return 0;
}

static void drop_promises(void *kept)
{
    promises *all = kept;
    int error = all->channel->error;

    complete_and_free(all->active, error ? error : -ECANCELED);
    while (!STAILQ_EMPTY(&all->writes))
        complete_write(all, STAILQ_FIRST(&all->writes), error ? error : -EPIPE);
    complete_and_free(all->closed, 0);
}

static const fk_type promises_type = { "promises", sizeof(promises), init_promises, drop_promises };

/* NULL if memory is short. */
static promises *promises_of(fk_ctx *ctx)
{
    promises none = { .channel = ctx->channel };

    if (!FK_ATTRIBUTE(promises, ctx))
        fk_attribute_set(ctx, FK_MSG(promises, &none));
    return FK_ATTRIBUTE(promises, ctx);
}

static fk_future *get_or_create_future(fk_promise **slot, const fk_ctx *ctx)
{
    if (!*slot)
        *slot = fk_promise_new(fk_loop_of(ctx));
    return fk_promise_future(*slot);
}

fk_future *fk_when_active(fk_ctx *ctx)
{
    promises *all = promises_of(ctx);
    fk_future *future = all ? get_or_create_future(&all->active, ctx) : NULL;

    if (ctx->channel->active)
        fk__complete_active(ctx);
    return future;
}

void fk__complete_active(fk_ctx *ctx)
{
    const promises *all = FK_ATTRIBUTE(promises, ctx);

    if (all && all->active)
        fk_promise_complete(all->active, 0);
}

fk_future *fk_when_closed(fk_ctx *ctx)
{
    promises *all = promises_of(ctx);

    return all ? get_or_create_future(&all->closed, ctx) : NULL;
}

fk_future *fk_when_written(fk_ctx *ctx)
{
    promises *all = promises_of(ctx);
    struct pending_write *write = all ? fk_alloc(sizeof *write) : NULL;
    fk_promise *promise = write ? fk_promise_new(fk_loop_of(ctx)) : NULL;
    if (!promise) {
        fk_free(write);
        return NULL;
    }

    fk_write_barrier barrier = fk__loop_new_generation(fk_loop_of(ctx));
    *write = (struct pending_write){ .barrier = barrier, .promise = promise };
    STAILQ_INSERT_TAIL(&all->writes, write, link);

    fk_future *future = fk_promise_future(promise); /* lent, so it outlives the promise */
    fk_write(ctx, FK_MSG(fk_write_barrier, &barrier));
    return future;
}

void fk_channel_complete_write(fk_ctx *head, fk_msg barrier, int result)
{
    promises *all = FK_ATTRIBUTE(promises, head);
    struct pending_write *write = all ? STAILQ_FIRST(&all->writes) : NULL;

    while (write && write->barrier != *(const fk_write_barrier *)barrier.body)
        write = STAILQ_NEXT(write, link);
    if (write)
        complete_write(all, write, result);
}

static void continue_handler(void *arg, int result)
{
    struct continuation *continuation = arg;
    fk_ctx *ctx = fk_ref_get(continuation->handler);

    if (ctx)
        continuation->then(ctx, result);
    fk_free(continuation);
}

void fk_then(fk_ctx *ctx, fk_future *future, void (*then)(fk_ctx *ctx, int result))
{
    struct continuation *continuation = fk_alloc(sizeof *continuation);

    if (!continuation || fk_future_listen(future, continue_handler, continuation) < 0) {
        fk_free(continuation);
        fk_fail(ctx, -ENOMEM);
        return;
    }
    /* In time: a listener runs from a task, even if the future is complete already. */
    *continuation = (struct continuation){ fk_ref_of(ctx), then };
}
