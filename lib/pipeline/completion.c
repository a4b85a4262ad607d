/* A channel's promises are one of its attributes, so dropping that settles the ones still open. */
#include "lib/pipeline/completion.h"

#include <fyke/attribute.h>
#include <fyke/completion.h>

#include <bsd/sys/queue.h>
#include <errno.h>

struct write {
    STAILQ_ENTRY(write) link;
    fk__receipt receipt;
    fk_promise *promise;
};

typedef struct {
    const fk__channel *channel;
    fk_promise *active, *closed;
    STAILQ_HEAD(, write) writes;
} promises;

struct continuation {
    fk_ref handler;
    void (*then)(fk_ctx *ctx, int result);
};

const fk_type fk__receipt_type = { .name = "receipt", .size = sizeof(fk__receipt) };

static void settle(fk_promise *promise, int result)
{
    if (promise)
        fk_promise_complete(promise, result);
    fk_promise_free(promise);
}

static void settle_write(promises *all, struct write *write, int result)
{
    STAILQ_REMOVE(&all->writes, write, write, link);
    settle(write->promise, result);
    fk_free(write);
}

static int keep_promises(void *copy)
{
    STAILQ_INIT(&((promises *)copy)->writes);
    return 0;
}

static void drop_promises(void *kept)
{
    promises *all = kept;
    int error = all->channel->error;

    settle(all->active, error ? error : -ECANCELED);
    while (!STAILQ_EMPTY(&all->writes))
        settle_write(all, STAILQ_FIRST(&all->writes), error ? error : -EPIPE);
    settle(all->closed, 0);
}

static const fk_type promises_type = { "promises", sizeof(promises), keep_promises, drop_promises };

/* NULL if memory is short. */
static promises *promises_of(fk_ctx *ctx)
{
    promises none = { .channel = ctx->channel };

    if (!FK_ATTRIBUTE(promises, ctx))
        fk_attribute_set(ctx, FK_MSG(promises, &none));
    return FK_ATTRIBUTE(promises, ctx);
}

static fk_future *future_in(fk_promise **slot, const fk_ctx *ctx)
{
    if (!*slot)
        *slot = fk_promise_new(fk_loop_of(ctx));
    return fk_promise_future(*slot);
}

fk_future *fk_when_active(fk_ctx *ctx)
{
    promises *all = promises_of(ctx);
    fk_future *future = all ? future_in(&all->active, ctx) : NULL;

    if (ctx->channel->active)
        fk__completions_activate(ctx->channel);
    return future;
}

void fk__completions_activate(fk__channel *channel)
{
    const promises *all = FK_ATTRIBUTE(promises, &channel->head);

    if (all && all->active)
        fk_promise_complete(all->active, 0);
}

fk_future *fk_when_closed(fk_ctx *ctx)
{
    promises *all = promises_of(ctx);

    return all ? future_in(&all->closed, ctx) : NULL;
}

fk_future *fk_when_written(fk_ctx *ctx)
{
    promises *all = promises_of(ctx);
    struct write *write = all ? fk_alloc(sizeof *write) : NULL;
    fk_promise *promise = write ? fk_promise_new(fk_loop_of(ctx)) : NULL;
    if (!promise) {
        fk_free(write);
        return NULL;
    }

    fk__receipt receipt = fk__loop_new_generation(fk_loop_of(ctx));
    *write = (struct write){ .receipt = receipt, .promise = promise };
    STAILQ_INSERT_TAIL(&all->writes, write, link);
    fk_write(ctx, FK_MSG(fk__receipt, &receipt));
    return fk_promise_future(promise);
}

void fk__completions_reach(fk__channel *channel, fk_msg receipt, int result)
{
    promises *all = FK_ATTRIBUTE(promises, &channel->head);
    struct write *write = all ? STAILQ_FIRST(&all->writes) : NULL;

    while (write && write->receipt != *(const fk__receipt *)receipt.body)
        write = STAILQ_NEXT(write, link);
    if (write)
        settle_write(all, write, result);
}

static void go_on(void *arg, int result)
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

    if (!continuation || fk_future_listen(future, go_on, continuation) < 0) {
        fk_free(continuation);
        fk_fail(ctx, -ENOMEM);
        return;
    }
    *continuation = (struct continuation){ fk_ref_of(ctx), then };
}
