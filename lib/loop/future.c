/* Promises and their futures. Listeners run from a task, so no chain of them deepens the stack. */
#include <fyke/bytes.h>
#include <fyke/future.h>

#include <assert.h>
#include <errno.h>

struct listener {
    struct listener *next;
    void (*call)(void *arg, int result);
    void *arg;
};

/* The promise has a reference, and so has the task while it is queued or running. */
struct fk_future {
    fk_loop *loop;
    fk_task notify;
    struct listener *first, **last_next;
    size_t refs;
    int result;
    bool done;
    bool notifying;
};

struct fk_promise {
    fk_future future;
};

fk_future *fk_future_keep(fk_future *future)
{
    if (future)
        future->refs++;
    return future;
}

void fk_future_drop(fk_future *future)
{
    if (future && --future->refs == 0)
        fk_free(future);
}

static void notify(void *arg)
{
    fk_future *future = arg;

    while (future->first) {
        struct listener *listener = future->first;
        listener->call(listener->arg, future->result);
        future->first = listener->next;
        fk_free(listener);
    }
    future->last_next = &future->first;
    future->notifying = false;
    fk_future_drop(future);
}

static void notify_later(fk_future *future)
{
    if (future->notifying)
        return;
    future->notifying = true;
    fk_task_queue(future->loop, &fk_future_keep(future)->notify);
}

int fk_future_listen(fk_future *future, void (*listener)(void *arg, int result), void *arg)
{
    struct listener *added = future ? fk_alloc(sizeof *added) : NULL;

    if (!added)
        return -ENOMEM;
    *added = (struct listener){ .call = listener, .arg = arg };
    *future->last_next = added;
    future->last_next = &added->next;
    if (future->done)
        notify_later(future);
    return 0;
}

bool fk_future_is_done(const fk_future *future)
{
    return future->done;
}

int fk_future_result(const fk_future *future)
{
    assert(future->done && "only a future that is done has a result");
    return future->result;
}

fk_promise *fk_promise_new(fk_loop *loop)
{
    fk_promise *promise = fk_alloc(sizeof *promise);

    if (promise)
        promise->future = (fk_future){ .loop = loop,
                                       .notify = { .run = notify, .arg = promise },
                                       .last_next = &promise->future.first,
                                       .refs = 1 };
    return promise;
}

fk_future *fk_promise_future(fk_promise *promise)
{
    return promise ? &promise->future : NULL;
}

bool fk_promise_complete(fk_promise *promise, int result)
{
    fk_future *future = &promise->future;

    if (future->done)
        return false;
    future->done = true;
    future->result = result;
    notify_later(future);
    return true;
}

void fk_promise_free(fk_promise *promise)
{
    if (!promise)
        return;
    fk_promise_complete(promise, -ECANCELED);
    fk_future_drop(&promise->future);
}

/*
 * The state of fk_future_run() or fk_future_all(). The promise completes when all parts are done.
 */
struct pending {
    fk_promise *promise;
    size_t parts;
    int result;
    fk_job job;
    int (*work)(void *arg);
    void *arg;
};

static struct pending *pending_new(fk_loop *loop, size_t parts)
{
    struct pending *pending = fk_alloc(sizeof *pending);
    fk_promise *promise = pending ? fk_promise_new(loop) : NULL;

    if (!promise) {
        fk_free(pending);
        return NULL;
    }
    *pending = (struct pending){ .promise = promise, .parts = parts };
    return pending;
}

static void finish_part(void *arg, int result)
{
    struct pending *pending = arg;

    if (result < 0 && pending->result == 0)
        pending->result = result;
    if (--pending->parts > 0)
        return;
    fk_promise_complete(pending->promise, pending->result);
    fk_promise_free(pending->promise);
    fk_free(pending);
}

static void do_work(void *arg)
{
    struct pending *pending = arg;

    pending->result = pending->work(pending->arg);
}

static void finish_work(void *pending)
{
    finish_part(pending, 0);
}

fk_future *fk_future_run(fk_executor *executor, fk_loop *loop, int (*work)(void *arg), void *arg)
{
    struct pending *pending = pending_new(loop, 1);
    if (!pending)
        return NULL;
    pending->job = (fk_job){ .work = do_work, .done = finish_work, .arg = pending };
    pending->work = work;
    pending->arg = arg;

    fk_future *future = fk_promise_future(pending->promise);
    int err = fk_executor_run(executor, loop, &pending->job);
    if (err)
        finish_part(pending, err);
    return future;
}

/* This call counts as a part itself, so that an empty list needs no case of its own. */
fk_future *fk_future_all(fk_loop *loop, fk_future *const *parts, size_t count)
{
    struct pending *pending = pending_new(loop, 1);
    if (!pending)
        return NULL;

    fk_future *future = fk_promise_future(pending->promise);
    for (size_t i = 0; i < count; i++) {
        if (fk_future_listen(parts[i], finish_part, pending) == 0)
            pending->parts++;
        else
            pending->result = -ENOMEM;
    }
    finish_part(pending, 0);
    return future;
}
