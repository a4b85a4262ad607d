/*
 * The client: a queue of calls on a link. Redis answers in order, so each reply belongs to the
 * oldest call. That call's deadline is also the earliest, so one timer serves the whole queue.
 *
 * The hard part is resending after a failover. When a replica rejects a write with READONLY, later
 * commands are already on their way, and some of those may run. So the client stops sending, holds
 * back the replies until all have come, and only then decides where the resending can start.
 */
#include <fyke/redis.h>

#include "lib/redis/sentinel.h"

#include <fyke/resp.h>

#include <assert.h>
#include <errno.h>
#include <stdlib.h>
#include <sys/param.h>

#define DEFAULT_TIMEOUT FK_SECONDS(5)
#define CONGESTION_TIME FK_MS(100)

/* For a former primary to answer what it was sent. It may be frozen, or a command may block. */
#define FAILOVER_GRACE FK_MS(500)

/* Without `may_resend`, READONLY replaces no younger connection: the user may want a replica. */
#define MIN_REPLICA_CONNECTION_AGE FK_SECONDS(2)

/* The least that Redis's proto-max-bulk-len can be. Redis hangs up on a value that is longer. */
enum { LARGE_CALL = 1024 * 1024 };

/* One fk_redis_send(). */
struct call {
    struct call *next;
    fk_redis_frame_fn *done;
    void *arg;
    size_t count;       /* of its commands */
    size_t replies_due; /* how many more times `done` is to be called */
    fk_time deadline;
    uint64_t attempts; /* to connect, that the link had begun when the call was made */
    fk_bytes commands; /* kept */
};

/*
 * SENDING -> DRAINING   fk_redis_reconnect()
 * any     -> HOLDING    a command that may be resent gets READONLY
 * HOLDING -> DRAINING   the held replies are delivered
 * any     -> SENDING    the connection ends
 */
typedef enum {
    SENDING,
    DRAINING, /* nothing is sent, and the connection is replaced when no reply is due */
    HOLDING,  /* the same, and replies go to `held` */
} client_state;

struct fk_redis {
    /* The queue is consistent whenever a callback runs, which may add to it or close the client. */
    struct call *first, *last;
    struct call *unsent; /* the calls before this one have been written, and the rest have not */
    size_t discard;      /* how many of the next replies belong to calls that have failed */

    client_state state;
    unsigned references; /* the user's, and one for each function that is running callbacks */
    bool closed;
    bool last_was_large; /* of the calls that were sent */
    fk_buf held;

    fk_task sender;
    fk_timer expiry; /* pending while there are calls, and due no later than the first of them */
    fk_timer keepalive;
    fk_time sent_at;
    fk_time progressed_at; /* when more of a long command or reply last crossed the link */
    fk_timer upload;       /* pending while a large call is being written */
    size_t upload_left;

    fk__sentinel_client sentinels; /* it joins none unless the URL has some */
    fk_timer failover;             /* pending while the connection is to a former primary */

    fk_redis_options options;
    fk_tls *own_tls; /* for a rediss:// URL that came without settings */
    fk__link link;
};

static fk_redis *retain(fk_redis *redis)
{
    redis->references++;
    return redis;
}

static void release(fk_redis *redis)
{
    if (--redis->references == 0)
        free(redis);
}

static fk_time now(const fk_redis *redis)
{
    return fk_loop_now(redis->link.loop);
}

static inline void call_back_first(fk_redis *redis, int err, fk_bytes reply)
{
    struct call *call = redis->first;
    fk_redis_frame_fn *done = call->done;
    void *arg = call->arg;

    if (--call->replies_due == 0) {
        redis->first = call->next;
        fk_drop(&call->commands);
        fk_free(call);
    }
    if (done)
        done(arg, err, reply);
}

static inline void deliver(fk_redis *redis, int err, fk_bytes reply)
{
    if (redis->discard > 0) {
        redis->discard--;
        return;
    }
    assert(redis->first && redis->first != redis->unsent && "a reply follows its command");
    call_back_first(redis, err, reply);
}

/* Fails each outstanding reply of the oldest call with `err`. */
static void fail_first(fk_redis *redis, int err)
{
    size_t replies = redis->first->replies_due;

    if (redis->first == redis->unsent)
        redis->unsent = redis->unsent->next;
    else
        redis->discard += replies;
    while (replies-- > 0 && redis->first)
        call_back_first(redis, err, FK_LIT(""));
}

/* Of the first call. */
static fk_time time_left(const fk_redis *redis)
{
    fk_time extended = fk_time_after(redis->progressed_at, redis->options.timeout);

    return MAX(redis->first->deadline, extended) - now(redis);
}

static void expire(void *arg)
{
    fk_redis *redis = retain(arg);

    while (redis->first && time_left(redis) <= 0)
        fail_first(redis, redis->link.state == FK__LINK_WAITING ? -ENOTCONN : -ETIMEDOUT);
    if (redis->first)
        fk_timer_start(redis->link.loop, &redis->expiry, time_left(redis));
    release(redis);
}

static fk_bytes unanswered_commands(const struct call *call)
{
    fk_bytes commands = call->commands;

    for (size_t i = call->replies_due; i < call->count; i++)
        fk_resp_next_value(&commands);
    return commands;
}

static bool is_transaction(const struct call *call)
{
    fk_bytes commands = call->commands;

    fk_resp_next(&commands);
    return fk_equal_nocase(fk_resp_next(&commands).text, FK_LIT("multi"));
}

static bool is_readonly_error(fk_bytes reply)
{
    return fk_starts_with(reply, FK_LIT("-READONLY "));
}

/* What became of a command, or of a whole transaction, that went to a replica. */
typedef enum {
    TOOK_EFFECT, /* or may have, so neither it nor anything before it is resent */
    ONLY_READ,   /* it is resent if it follows a rejected one, to keep the order */
    REJECTED,
} outcome;

/* Takes `count` commands and their replies: one command, or what is left of a transaction. */
static outcome take_outcome(const fk_redis *redis, fk_bytes *commands, fk_bytes *replies,
                            size_t count, bool in_transaction)
{
    fk_bytes reply = FK_LIT("");
    bool any_rejected = false, all_read = true;

    while (count-- > 0) {
        reply = fk_resp_next_value(replies);
        bool may_resend =
            redis->options.may_resend(redis->options.arg, fk_resp_next_value(commands), reply);
        any_rejected |= may_resend && is_readonly_error(reply);
        all_read &= may_resend && !is_readonly_error(reply);
    }
    if (any_rejected && (!in_transaction || fk_starts_with(reply, FK_LIT("-EXECABORT"))))
        return REJECTED;
    return all_read ? ONLY_READ : TOOK_EFFECT;
}

/*
 * Where in the held replies the resending starts: at the first rejected command that nothing with
 * an effect follows. Returns their whole length if there is none.
 */
static size_t find_resend_offset(const fk_redis *redis)
{
    fk_bytes replies = fk_buf_bytes(&redis->held);
    const size_t none = replies.len;
    size_t found = none;

    for (size_t i = 0; i < redis->discard; i++)
        fk_resp_next_value(&replies);
    for (const struct call *call = redis->first; call != redis->unsent; call = call->next) {
        bool is_atomic = is_transaction(call);
        size_t step = is_atomic ? call->replies_due : 1;
        fk_bytes commands = unanswered_commands(call);

        for (size_t i = 0; i < call->replies_due; i += step) {
            size_t offset = none - replies.len;
            outcome next = take_outcome(redis, &commands, &replies, step, is_atomic);
            if (next == TOOK_EFFECT)
                found = none;
            else if (next == REJECTED && found == none)
                found = offset;
        }
    }
    return found;
}

/* Delivers the first `size` bytes of the held replies, and drops the rest. */
static void deliver_held(fk_redis *redis, size_t size)
{
    fk_buf held = redis->held;
    fk_bytes replies = fk_slice(fk_buf_bytes(&held), 0, size);

    redis->held = (fk_buf){ 0 };
    redis->state = DRAINING;
    while (replies.len && !redis->closed)
        deliver(redis, 0, fk_resp_next_value(&replies));
    fk_buf_clear(&held);
}

/* Commands that lack replies become unsent. A transaction starts again from its MULTI. */
static void rewind_calls(fk_redis *redis)
{
    struct call *call = redis->first;

    if (call && !is_transaction(call)) {
        call->commands = unanswered_commands(call);
        call->count = call->replies_due;
    }
    redis->unsent = call;
}

__attribute__((noinline)) static void replace_drained_connection(fk_redis *redis)
{
    size_t held = fk_buf_len(&redis->held);

    /* Do not resend near the deadline: unlike a timeout, READONLY says the call did not run. */
    bool has_time = redis->first && time_left(redis) > 2 * fk__link_reconnect_delay(&redis->link);

    retain(redis);
    if (held)
        deliver_held(redis, has_time ? find_resend_offset(redis) : held);
    if (!redis->closed) {
        rewind_calls(redis);
        fk__link_reconnect(&redis->link);
    }
    release(redis);
}

static void on_progress(void *arg, fk_time since)
{
    fk_redis *redis = arg;

    redis->progressed_at = now(redis);
    if (redis->options.on_congestion && now(redis) - since >= CONGESTION_TIME)
        redis->options.on_congestion(redis->options.arg);
}

/* A socket has no event for each part of a write that leaves, so its queue is sampled. */
static void watch_upload(void *arg)
{
    fk_redis *redis = arg;
    size_t before = redis->upload_left;

    redis->upload_left = fk__link_check_output(&redis->link, before);
    if (redis->upload_left == 0)
        return;
    fk_timer_start(redis->link.loop, &redis->upload,
                   MIN(CONGESTION_TIME, redis->options.timeout / 2));
    if (redis->upload_left < before)
        on_progress(redis, redis->sent_at);
}

/*
 * Runs at the end of the turn, so that all of its calls share one write. A large call has the link
 * to itself until it is answered, so that no other call is lost if Redis hangs up on it.
 */
static void send_unsent(void *arg)
{
    fk_redis *redis = arg;
    fk__link *link = &redis->link;

    if (redis->state != SENDING) {
        if (link->replies_due == 0)
            replace_drained_connection(redis);
        return;
    }
    while (redis->unsent) {
        struct call *call = redis->unsent;
        fk_ctx *connection = fk__link_writable_connection(link);
        bool is_large = call->commands.len > LARGE_CALL;
        if (!connection || (link->replies_due > 0 && (is_large || redis->last_was_large)))
            return;
        redis->last_was_large = is_large;
        redis->discard += call->count - call->replies_due; /* a resent transaction has had some */
        redis->unsent = call->next;
        redis->sent_at = now(redis);
        fk__link_write(link, connection, call->commands, call->count);
        if (is_large) {
            redis->upload_left = 0;
            watch_upload(redis);
        }
    }
}

static void send_soon(void *arg)
{
    fk_redis *redis = arg;

    fk_task_queue_tail(redis->link.loop, &redis->sender);
}

static void send_keepalive_ping(fk_redis *redis)
{
    const fk_bytes ping = FK_LIT("*1\r\n$4\r\nPING\r\n");
    fk_ctx *connection = fk__link_writable_connection(&redis->link);

    if (!connection || redis->unsent || redis->state != SENDING)
        return;
    if (!redis->first || redis->last->done || redis->options.may_resend) {
        fk_redis_send(redis, NULL, NULL, ping, 1);
        return;
    }
    /* PINGs behind a command that blocks join one call, so that they take no memory here. */
    redis->last->count++;
    redis->last->replies_due++;
    redis->sent_at = now(redis);
    fk__link_write(&redis->link, connection, ping, 1);
}

static void keep_alive(void *arg)
{
    fk_redis *redis = arg;
    const fk_redis_options *options = &redis->options;
    fk_time left = options->keepalive - (now(redis) - redis->sent_at);

    /* An unsent call may rely on the reply before it having come over the same connection. */
    if (options->stale_before && redis->link.attempted_at < *options->stale_before &&
        redis->link.replies_due == 0 && !redis->first)
        fk_redis_reconnect(redis);
    fk_timer_start(redis->link.loop, &redis->keepalive, left > 0 ? left : options->keepalive);
    if (left <= 0)
        send_keepalive_ping(redis);
}

static void report_link_state(const fk_redis *redis, bool up)
{
    if (redis->options.on_link && !redis->closed)
        redis->options.on_link(redis->options.arg, up);
}

static void on_up(void *arg)
{
    fk_redis *redis = arg;

    redis->sent_at = now(redis);
    if (redis->options.keepalive > 0)
        fk_timer_start(redis->link.loop, &redis->keepalive, redis->options.keepalive);
    send_soon(redis);
    report_link_state(redis, true);
}

/* The server may be a primary that has been demoted, while its address has gone to the new one. */
static void on_readonly_error(fk_redis *redis, fk_bytes reply)
{
    const fk_redis_options *options = &redis->options;

    if (!options->may_resend) {
        if (now(redis) - redis->link.attempted_at >= MIN_REPLICA_CONNECTION_AGE)
            fk_redis_reconnect(redis);
    } else if (redis->discard == 0) {
        fk_bytes commands = unanswered_commands(redis->first);
        if (options->may_resend(options->arg, fk_resp_next_value(&commands), reply))
            redis->state = HOLDING;
    }
}

/* An error, or any reply while the connection is being replaced. */
__attribute__((noinline)) static void on_unusual_reply(fk_redis *redis, int err, fk_bytes reply)
{
    if (!err && redis->state != HOLDING && is_readonly_error(reply))
        on_readonly_error(redis, reply);
    if (redis->state != SENDING)
        send_soon(redis);
    if (redis->state == HOLDING && !err && fk_buf_reserve(&redis->held, reply.len)) {
        fk_buf_put(&redis->held, reply);
        return;
    }
    retain(redis);
    if (redis->state == HOLDING) /* a reply that cannot be held ends the resending */
        deliver_held(redis, fk_buf_len(&redis->held));
    if (!redis->closed)
        deliver(redis, err, reply);
    release(redis);
}

static void on_reply(void *arg, int err, fk_bytes reply)
{
    fk_redis *redis = arg;

    if (redis->unsent)
        send_soon(redis);
    if (err || reply.ptr[0] == '-' || redis->state != SENDING)
        on_unusual_reply(redis, err, reply);
    else
        deliver(redis, 0, reply);
}

/* Calls that were not sent go on to the next connection. */
static void on_lost(void *arg)
{
    fk_redis *redis = retain(arg);

    fk_timer_cancel(redis->link.loop, &redis->keepalive);
    fk_timer_cancel(redis->link.loop, &redis->failover);
    fk__sentinels_ask(&redis->sentinels);
    deliver_held(redis, fk_buf_len(&redis->held));
    redis->state = SENDING;
    report_link_state(redis, false);
    while (redis->first != redis->unsent)
        fail_first(redis, -ECONNRESET);
    redis->discard = 0;
    if (redis->first)
        fk__link_retry_soon(&redis->link);
    release(redis);
}

/* Fail only the calls made before this attempt began, since Redis may have just come back. */
static void on_connect_failed(void *arg, int err)
{
    fk_redis *redis = retain(arg);

    fk__sentinels_ask(&redis->sentinels);
    while (err != -ETIMEDOUT && redis->first && redis->first->attempts < redis->link.attempts)
        fail_first(redis, -ENOTCONN);
    if (redis->first)
        fk__link_retry_soon(&redis->link);
    release(redis);
}

static bool confirm_primary(void *arg)
{
    fk_redis *redis = arg;

    return fk__sentinels_confirm(&redis->sentinels);
}

static const fk__link_events link_events = {
    .on_up = on_up,
    .on_writable = send_soon,
    .on_reply = on_reply,
    .on_progress = on_progress,
    .on_lost = on_lost,
    .on_connect_failed = on_connect_failed,
    .confirm_primary = confirm_primary,
};

static void leave_former_primary(void *arg)
{
    fk_redis *redis = arg;

    fk__link_reconnect(&redis->link);
}

static void follow_primary(void *arg)
{
    fk_redis *redis = arg;
    fk__link *link = &redis->link;

    if (*link->address && strcmp(link->address, link->primary->address) == 0)
        return;
    if (link->state != FK__LINK_UP) {
        fk__link_restart(link);
    } else if (!fk_timer_is_pending(&redis->failover)) {
        fk_timer_start(link->loop, &redis->failover, FAILOVER_GRACE);
        fk_redis_reconnect(redis);
        if (redis->options.on_failover)
            redis->options.on_failover(redis->options.arg);
    }
}

static int open_link(fk_redis *redis)
{
    fk_redis_options *options = &redis->options;
    fk__link *link = &redis->link;

    /* TLS settings with a URL that would not use them are an error, not a reason to go without. */
    if (fk__redis_url_parse(&link->url, options->url) ||
        (!link->url.tls && (options->tls || options->tls_name)) ||
        (options->tls_name &&
         (!*options->tls_name || strlen(options->tls_name) >= sizeof link->tls_name)))
        return -EINVAL;

    int err = *link->url.master_name ? fk__sentinels_join(&redis->sentinels) : 0;
    if (!err && link->url.tls && !options->tls) {
        err = fk_tls_new_client(&redis->own_tls, &(fk_tls_options){ 0 });
        options->tls = redis->own_tls;
    }
    if (err)
        fk__sentinels_leave(&redis->sentinels);
    else
        fk__link_open(link);
    return err;
}

int fk_redis_open(fk_redis **out, fk_loop *loop, const fk_redis_options *options)
{
    fk_redis *redis = calloc(1, sizeof *redis);
    if (!redis)
        return -ENOMEM;

    if (options)
        redis->options = *options;
    if (redis->options.timeout <= 0)
        redis->options.timeout = DEFAULT_TIMEOUT;
    redis->references = 1;
    redis->sender = (fk_task){ .run = send_unsent, .arg = redis };
    redis->expiry = (fk_timer){ .run = expire, .arg = redis };
    redis->keepalive = (fk_timer){ .run = keep_alive, .arg = redis };
    redis->upload = (fk_timer){ .run = watch_upload, .arg = redis };
    redis->failover = (fk_timer){ .run = leave_former_primary, .arg = redis };
    redis->sentinels =
        (fk__sentinel_client){ .link = &redis->link,
                               .on_change = { .run = follow_primary, .arg = redis } };
    redis->link = (fk__link){ .loop = loop,
                              .options = &redis->options,
                              .events = &link_events,
                              .arg = redis,
                              .log_as = "Redis" };

    int err = open_link(redis);
    if (err)
        free(redis);
    else
        *out = redis;
    return err;
}

void fk_redis_close(fk_redis *redis)
{
    if (!redis || redis->closed)
        return;
    redis->closed = true;
    fk__link_close(&redis->link);
    fk__sentinels_leave(&redis->sentinels);
    fk_tls_free(redis->own_tls);
    fk_task_cancel(&redis->sender);
    fk_timer_cancel(redis->link.loop, &redis->expiry);
    fk_timer_cancel(redis->link.loop, &redis->keepalive);
    fk_timer_cancel(redis->link.loop, &redis->upload);
    fk_timer_cancel(redis->link.loop, &redis->failover);
    fk_buf_clear(&redis->held);
    while (redis->first)
        fail_first(redis, -ECANCELED);
    release(redis);
}

static void close_local(void *local)
{
    fk_redis_close(*(fk_redis **)local);
}

fk_redis *fk_redis_local(fk_loop *loop, const fk_redis_options *options)
{
    static const fk_type type = { "Redis client", sizeof(fk_redis *), .drop = close_local };
    fk_redis **local = fk_loop_local_for(loop, &type, options);

    return local && (*local || fk_redis_open(local, loop, options) == 0) ? *local : NULL;
}

void fk_redis_reconnect(fk_redis *redis)
{
    if (redis->closed || redis->link.state != FK__LINK_UP || redis->state != SENDING)
        return;
    redis->state = DRAINING;
    send_soon(redis);
}

const char *fk_redis_problem(const fk_redis *redis)
{
    return redis->link.problem;
}

const char *fk_redis_address(const fk_redis *redis)
{
    return redis->link.address;
}

int fk_redis_send(fk_redis *redis, fk_redis_frame_fn *done, void *arg, fk_bytes commands,
                  size_t count)
{
    if (count == 0 || commands.len == 0)
        return -EINVAL;
    if (redis->closed)
        return -ECANCELED;

    struct call *call = fk_alloc(sizeof *call);
    if (!call)
        return -ENOMEM;
    *call = (struct call){
        .done = done,
        .arg = arg,
        .count = count,
        .replies_due = count,
        .deadline = fk_time_after(now(redis), redis->options.timeout),
        .attempts = redis->link.attempts,
    };
    if (fk_keep(&call->commands, commands) < 0) {
        fk_free(call);
        return -ENOMEM;
    }

    *(redis->first ? &redis->last->next : &redis->first) = call;
    redis->last = call;
    if (!redis->unsent)
        redis->unsent = call;
    if (redis->link.state == FK__LINK_UP)
        send_soon(redis);
    else
        fk__link_retry_soon(&redis->link);
    if (!fk_timer_is_pending(&redis->expiry))
        fk_timer_start(redis->link.loop, &redis->expiry, time_left(redis));
    return 0;
}
