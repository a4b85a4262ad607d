/* The client: a queue of calls on a link. */
#include <fyke/redis.h>

#include "lib/redis/calls.h"
#include "lib/redis/link.h"

#include <fyke/resp.h>

#include <errno.h>
#include <stdlib.h>
#include <sys/param.h>

#define DEFAULT_TIMEOUT FK_SECONDS(5)
#define CONGESTION FK_MS(100)

/* Without a review, READONLY replaces only so old a connection: a replica may be what was meant. */
#define REPLICA_PATIENCE FK_SECONDS(2)

/* The least that Redis's proto-max-bulk-len can be. It hangs up on a value that is longer. */
enum { SAFE_SIZE = 1024 * 1024 };

typedef enum {
    SENDING,
    DRAINING, /* nothing is sent, and the connection is replaced when no reply is owed */
    HOLDING,  /* the same, and the replies are held until it is known which commands go again */
} client_state;

struct fk_redis {
    fk_loop *loop;
    fk_redis_options options;
    fk__calls calls;
    fk_task sender;
    fk_timer expiry; /* pending while there are calls, and due no later than the first of them */
    unsigned holds;  /* the user's, and one for each function that is running callbacks */
    bool closed;
    bool last_was_large; /* of the calls that were sent */
    client_state state;
    size_t owed; /* replies that the connection has yet to bring */
    fk_buf held;
    fk_timer keepalive;
    fk_time sent_at;
    fk_time progressed_at; /* when more of a long command or reply last crossed the link */
    fk_timer upload;       /* pending while a large call is being written */
    size_t upload_left;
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

static fk_time now(const fk_redis *redis)
{
    return fk_loop_now(redis->loop);
}

/* Of the first call. */
static fk_time time_left(const fk_redis *redis)
{
    fk_time extended = fk_time_after(redis->progressed_at, redis->options.timeout);

    return MAX(redis->calls.first->deadline, extended) - now(redis);
}

static void watch_first_deadline(fk_redis *redis)
{
    if (redis->calls.first)
        fk_timer_start(redis->loop, &redis->expiry, time_left(redis));
}

static void expire(void *arg)
{
    fk_redis *redis = hold(arg);
    fk__calls *calls = &redis->calls;

    while (calls->first && time_left(redis) <= 0)
        fk__calls_fail_first(calls, redis->link.is_loading ? -ENOTCONN : -ETIMEDOUT);
    watch_first_deadline(redis);
    release(redis);
}

static void on_progress(void *arg, fk_time since)
{
    fk_redis *redis = arg;

    redis->progressed_at = now(redis);
    if (redis->options.on_congestion && now(redis) - since >= CONGESTION)
        redis->options.on_congestion(redis->options.arg);
}

/* A socket has no event for each part of a write that leaves, so it is sampled. */
static void watch_upload(void *arg)
{
    fk_redis *redis = arg;
    size_t before = redis->upload_left;

    redis->upload_left = fk__connection_check_output(redis->link.connection, before);
    if (redis->upload_left == 0)
        return;
    fk_timer_start(redis->loop, &redis->upload, MIN(CONGESTION, redis->options.timeout / 2));
    if (redis->upload_left < before)
        on_progress(redis, redis->sent_at);
}

static void write_commands(fk_redis *redis, fk_ctx *ctx, fk_bytes commands, size_t count)
{
    redis->owed += count;
    redis->sent_at = now(redis);
    fk__connection_write(ctx, commands, count);
}

/* Gives the calls the first `size` bytes of the held replies, and forgets the rest. */
static void give_held(fk_redis *redis, size_t size)
{
    fk_buf held = redis->held;
    fk_bytes replies = fk_slice(fk_buf_bytes(&held), 0, size);

    redis->held = (fk_buf){ 0 };
    redis->state = DRAINING;
    while (replies.len && !redis->closed)
        fk__calls_answer(&redis->calls, 0, fk_resp_next_value(&replies));
    fk_buf_clear(&held);
}

static void replace_drained_connection(fk_redis *redis)
{
    fk_bytes held = fk_buf_bytes(&hold(redis)->held);
    bool has_time = redis->calls.first && time_left(redis) > 2 * fk__link_pause(&redis->link);

    if (held.len)
        give_held(redis,
                  has_time ? fk__calls_review(&redis->calls, held, &redis->options) : held.len);
    if (!redis->closed) {
        fk__calls_rewind(&redis->calls);
        fk__link_reconnect(&redis->link);
    }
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

    if (redis->state != SENDING) {
        if (redis->owed == 0)
            replace_drained_connection(redis);
        return;
    }
    while (calls->unsent) {
        fk__call *call = calls->unsent;
        fk_ctx *ctx = fk__connection_if_writable(redis->link.connection);
        bool is_large = call->commands.len > SAFE_SIZE;
        if (!ctx || (redis->owed > 0 && (is_large || redis->last_was_large)))
            return;
        redis->last_was_large = is_large;
        calls->unwanted += call->count - call->replies; /* of a transaction that goes again */
        calls->unsent = call->next;
        write_commands(redis, ctx, call->commands, call->count);
        if (is_large) {
            redis->upload_left = 0;
            watch_upload(redis);
        }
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

/* PINGs behind a command that blocks share one call, so that they take no memory. */
static void ping(fk_redis *redis)
{
    const fk_bytes command = FK_LIT("*1\r\n$4\r\nPING\r\n");
    fk__calls *calls = &redis->calls;
    fk_ctx *ctx = fk__connection_if_writable(redis->link.connection);

    if (!ctx || calls->unsent || redis->state != SENDING)
        return;
    if (!calls->first || calls->last->done || redis->options.review) {
        fk_redis_send(redis, NULL, NULL, command, 1);
        return;
    }
    calls->last->count++;
    calls->last->replies++;
    write_commands(redis, ctx, command, 1);
}

static void keep_alive(void *arg)
{
    fk_redis *redis = arg;
    const fk_redis_options *options = &redis->options;
    fk_time left = options->keepalive - (now(redis) - redis->sent_at);

    if (options->stale_before && redis->link.attempted < *options->stale_before && redis->owed == 0)
        fk_redis_reconnect(redis);
    fk_timer_start(redis->loop, &redis->keepalive, left > 0 ? left : options->keepalive);
    if (left <= 0)
        ping(redis);
}

static void on_up(void *arg)
{
    fk_redis *redis = arg;

    redis->sent_at = now(redis);
    if (redis->options.keepalive > 0)
        fk_timer_start(redis->loop, &redis->keepalive, redis->options.keepalive);
    send_soon(redis);
    tell_link_state(redis, true);
}

void fk_redis_reconnect(fk_redis *redis)
{
    if (redis->closed || !redis->link.up || redis->state != SENDING)
        return;
    redis->state = DRAINING;
    send_soon(redis);
}

/* The server may be a primary that has been demoted, while its address has gone to the new one. */
static void on_readonly(fk_redis *redis, fk_bytes reply)
{
    const fk_redis_options *options = &redis->options;

    if (!options->review) {
        if (now(redis) - redis->link.attempted >= REPLICA_PATIENCE)
            fk_redis_reconnect(redis);
    } else if (redis->calls.unwanted == 0 &&
               options->review(options->arg, fk__calls_next_command(&redis->calls), reply) ==
                   FK_REDIS_REJECTED) {
        redis->state = HOLDING;
    }
}

/* Without memory to hold one more, no command goes again. */
static void hold_reply(fk_redis *redis, int err, fk_bytes reply)
{
    if (!err && fk_buf_reserve(&redis->held, reply.len)) {
        fk_buf_put(&redis->held, reply);
        return;
    }
    give_held(hold(redis), fk_buf_len(&redis->held));
    if (!redis->closed)
        fk__calls_answer(&redis->calls, err, reply);
    release(redis);
}

static void on_reply(void *arg, int err, fk_bytes reply)
{
    fk_redis *redis = arg;

    redis->owed--;
    if (!err && reply.ptr[0] == '-' && redis->state != HOLDING &&
        fk_starts_with(reply, FK_LIT("-READONLY ")))
        on_readonly(redis, reply);
    if (redis->calls.unsent || redis->state != SENDING)
        send_soon(redis);
    if (redis->state == HOLDING)
        hold_reply(redis, err, reply);
    else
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

    fk_timer_cancel(redis->loop, &redis->keepalive);
    give_held(redis, fk_buf_len(&redis->held));
    redis->state = SENDING;
    redis->owed = 0;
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
    redis->keepalive = (fk_timer){ .run = keep_alive, .arg = redis };
    redis->upload = (fk_timer){ .run = watch_upload, .arg = redis };
    redis->events = (fk__link_events){
        .on_up = on_up,
        .on_writable = send_soon,
        .on_reply = on_reply,
        .on_progress = on_progress,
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
    fk_timer_cancel(redis->loop, &redis->keepalive);
    fk_timer_cancel(redis->loop, &redis->upload);
    fk_buf_clear(&redis->held);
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
        .count = count,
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
