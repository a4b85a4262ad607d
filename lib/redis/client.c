/* The client: a queue of calls on a link. */
#include <fyke/redis.h>

#include "lib/redis/calls.h"
#include "lib/redis/link.h"

#include <errno.h>
#include <stdlib.h>

#define DEFAULT_TIMEOUT FK_SECONDS(5)

/* The least that Redis's proto-max-bulk-len can be. It hangs up on a value that is longer. */
enum { SAFE_SIZE = 1024 * 1024 };

struct fk_redis {
    fk_loop *loop;
    fk_redis_options options;
    fk__calls calls;
    fk_task sender;
    fk_timer expiry; /* pending while there are calls, and due no later than the first of them */
    unsigned holds;  /* the user's, and one for each function that is running callbacks */
    bool closed;
    bool last_was_large; /* of the calls that were sent */
    fk__link_events events;
    fk__link link;
};

static fk_redis *hold(void *arg)
{
    fk_redis *redis = arg;
    redis->holds++;
    return redis;
}

static void release(fk_redis *redis)
{
    if (--redis->holds == 0)
        free(redis);
}

static void watch_first_deadline(fk_redis *redis)
{
    const fk__call *first = redis->calls.first;
    if (first)
        fk_timer_start(redis->loop, &redis->expiry, first->deadline - fk_loop_now(redis->loop));
}

static void expire(void *arg)
{
    fk_redis *redis = hold(arg);
    fk__calls *calls = &redis->calls;

    while (calls->first && calls->first->deadline <= fk_loop_now(redis->loop))
        fk__calls_fail_first(calls, -ETIMEDOUT);
    watch_first_deadline(redis);
    release(redis);
}

/*
 * At the end of the turn, so that all of its calls share one write. A large call has the link to
 * itself until it is answered, so that no other call is lost if Redis hangs up on it.
 */
static void send_waiting(void *arg)
{
    fk_redis *redis = arg;
    fk__calls *calls = &redis->calls;

    while (calls->unsent) {
        fk_ctx *ctx = fk__connection_if_writable(redis->link.connection);
        bool is_large = calls->unsent->commands.len > SAFE_SIZE;
        bool is_busy = calls->first != calls->unsent || calls->unwanted > 0;
        if (!ctx || (is_busy && (is_large || redis->last_was_large)))
            return;
        redis->last_was_large = is_large;
        fk__connection_write(ctx, calls->unsent->commands, calls->unsent->replies);
        fk__calls_mark_sent(calls);
    }
}

static void send_soon(void *arg)
{
    fk_redis *redis = arg;
    fk_task_queue_tail(redis->loop, &redis->sender);
}

static void tell_link_state(const fk_redis *redis, bool up)
{
    if (redis->options.on_link && !redis->closed)
        redis->options.on_link(redis->options.arg, up);
}

static void on_up(void *arg)
{
    send_soon(arg);
    tell_link_state(arg, true);
}

static void on_reply(void *arg, int err, fk_bytes reply)
{
    fk_redis *redis = arg;

    if (redis->calls.unsent)
        send_soon(redis);
    fk__calls_answer(&redis->calls, err, reply);
}

static void on_message(void *arg, fk_bytes message)
{
    const fk_redis *redis = arg;
    redis->options.on_message(redis->options.arg, message);
}

/* Calls that were not sent go on to the next connection. */
static void on_lost(void *arg)
{
    fk_redis *redis = hold(arg);
    fk__calls *calls = &redis->calls;

    tell_link_state(redis, false);
    while (calls->first != calls->unsent)
        fk__calls_fail_first(calls, -ECONNRESET);
    calls->unwanted = 0;
    if (calls->first)
        fk__link_hurry(&redis->link);
    release(redis);
}

/* A call is refused only by an attempt that began after it, since Redis may have just come back. */
static void on_failure(void *arg, int err)
{
    fk_redis *redis = hold(arg);
    fk__calls *calls = &redis->calls;

    while (err != -ETIMEDOUT && calls->first && calls->first->attempts < redis->link.attempts)
        fk__calls_fail_first(calls, -ENOTCONN);
    if (calls->first)
        fk__link_hurry(&redis->link);
    release(redis);
}

int fk_redis_open(fk_redis **out, fk_loop *loop, const fk_redis_options *options)
{
    fk_redis *redis = calloc(1, sizeof *redis);
    if (!redis)
        return -ENOMEM;

    redis->loop = loop;
    if (options)
        redis->options = *options;
    if (redis->options.timeout <= 0)
        redis->options.timeout = DEFAULT_TIMEOUT;
    redis->sender = (fk_task){ .run = send_waiting, .arg = redis };
    redis->expiry = (fk_timer){ .run = expire, .arg = redis };
    redis->events = (fk__link_events){
        .on_up = on_up,
        .on_writable = send_soon,
        .on_reply = on_reply,
        .on_message = redis->options.on_message ? on_message : NULL,
        .on_lost = on_lost,
        .on_failure = on_failure,
    };

    hold(redis);
    int err = fk__link_open(&redis->link, loop, &redis->options, &redis->events, redis);
    if (err) {
        free(redis);
        return err;
    }
    *out = redis;
    return 0;
}

void fk_redis_close(fk_redis *redis)
{
    if (!redis || redis->closed)
        return;
    redis->closed = true;
    fk__link_close(&redis->link);
    fk_task_cancel(&redis->sender);
    fk_timer_cancel(redis->loop, &redis->expiry);
    while (redis->calls.first)
        fk__calls_fail_first(&redis->calls, -ECANCELED);
    release(redis);
}

const char *fk_redis_problem(const fk_redis *redis)
{
    return redis->link.problem;
}

int fk_redis_send(fk_redis *redis, fk_redis_frame_fn *done, void *arg, fk_bytes commands,
                  size_t count)
{
    if (count == 0 || commands.len == 0)
        return -EINVAL;
    if (redis->closed)
        return -ECANCELED;

    fk__call *call = fk_alloc(sizeof *call);
    if (!call)
        return -ENOMEM;
    *call = (fk__call){
        .done = done,
        .arg = arg,
        .replies = count,
        .deadline = fk_time_after(fk_loop_now(redis->loop), redis->options.timeout),
        .attempts = redis->link.attempts,
    };
    if (fk_keep(&call->commands, commands) < 0) {
        fk_free(call);
        return -ENOMEM;
    }

    fk__calls_add(&redis->calls, call);
    if (redis->link.up)
        send_soon(redis);
    else
        fk__link_hurry(&redis->link);
    if (!fk_timer_is_pending(&redis->expiry))
        watch_first_deadline(redis);
    return 0;
}
