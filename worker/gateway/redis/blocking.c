/*
 * A call makes one attempt after another, each on a link from the pool. An attempt sends CLIENT ID
 * and then the command. A redirect or a failover leads to the next attempt, with the time that is
 * left as its timeout.
 *
 * Closing the link is not a safe way to end an attempt early: Redis may have popped an element just
 * before, which would be lost. So the shared link sends CLIENT UNBLOCK, and the call waits for the
 * command's own reply. That is either the element, or a null that shows that nothing was taken.
 */
#include "worker/gateway/redis/blocking.h"

#include "worker/gateway/redis/blocking_syntax.h"
#include "worker/gateway/redis/frame.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/param.h>

#define UNBLOCK_INTERVAL FK_MS(50)
#define SUSPEND_TIME FK_SECONDS(1)

/* Redis buffers the keepalive PINGs behind a blocked command: 17 KB in this time. */
#define RENEW_INTERVAL FK_SECONDS(600)

enum { MAX_REDIRECTS = 250, SMALL_REQUEST = 4096 };

/*
 * What follows when the call is next unblocked without a result.
 *
 * RENEW   -> SUSPEND  blocking_call_suspend()
 * SUSPEND -> RENEW    the call is suspended or resumed, or Redis refuses CLIENT UNBLOCK
 * any     -> END      blocking_call_drain()
 */
enum unblock_purpose {
    UNBLOCK_TO_RENEW,   /* it blocks again at once, on a new link */
    UNBLOCK_TO_SUSPEND, /* it waits for another worker to take it */
    UNBLOCK_TO_END,     /* the client gets the null reply */
};

struct blocking_call {
    struct link_pool *pool;
    LIST_ENTRY(blocking_call) in_pool;
    const void *owner;
    size_t held;
    struct pooled_link *link; /* NULL before each attempt, and while suspended */
    blocking_call_done_fn *done;
    void *arg;

    fk_buf command;
    fk_time until;
    fk_timer timer; /* with a link, its deadline; without, the next attempt */
    fk_timer unblocker;
    enum unblock_purpose purpose;
    int64_t client_id; /* the link's CLIENT ID: 0 until known, -1 if refused */

    struct blocking_streams unpinned; /* see pin_next_id() */
    fk_buf pinned;

    int redirects;
    bool asking;  /* the next attempt follows an ASK */
    bool resumed; /* an earlier attempt has used some of the timeout */
    bool suspended;
    bool is_at_former_master; /* by the Sentinels' word, so the shared link leads elsewhere */
    bool unblocked; /* a CLIENT UNBLOCK may be under way, so the link is not to be reused */
};

static struct backend *backend_of(const struct blocking_call *call)
{
    return call->pool->backend;
}

static fk_time time_left(const struct blocking_call *call)
{
    return call->until == FK_NEVER ? FK_NEVER : call->until - fk_loop_now(backend_of(call)->loop);
}

/* CLIENT UNBLOCK may arrive before the blocking command, so repeat it soon, unless renewing. */
static void schedule_unblock(struct blocking_call *call, enum unblock_purpose purpose,
                             fk_time delay)
{
    call->purpose = purpose;
    fk_timer_start_fixed_delay(backend_of(call)->loop, &call->unblocker, delay,
                               purpose == UNBLOCK_TO_RENEW ? RENEW_INTERVAL : UNBLOCK_INTERVAL);
}

static void schedule_renewal(struct blocking_call *call)
{
    schedule_unblock(call, UNBLOCK_TO_RENEW, RENEW_INTERVAL);
}

static bool can_take_back(const struct blocking_call *call)
{
    return call->client_id >= 0 && !call->pool->cannot_unblock &&
           blocking_is_known(fk_buf_bytes(&call->command));
}

static void release_link(struct blocking_call *call, bool reusable)
{
    struct pooled_link *link = call->link;

    call->link = NULL;
    if (link)
        (reusable && !call->unblocked ? link_pool_release : link_pool_discard)(link);
    call->client_id = 0;
    call->unblocked = call->is_at_former_master = false;
    fk_buf_clear(&call->pinned);
}

void blocking_call_free(struct blocking_call *call)
{
    LIST_REMOVE(call, in_pool);
    release_link(call, false);
    fk_timer_cancel(backend_of(call)->loop, &call->timer);
    fk_timer_cancel(backend_of(call)->loop, &call->unblocker);
    fk_buf_clear(&call->command);
    fk_free(call);
}

/*
 * Returns whether there was an error, after which the call must not be used. Without a link, the
 * error only comes from closing that link, and is ignored.
 */
static bool fail_on_error(struct blocking_call *call, int err)
{
    struct error error;

    if (!err || !call->link)
        return err;
    if (err == -ENOTCONN)
        error_set(&error, ERROR_UNAVAILABLE, "Redis is unreachable: %s",
                  fk_redis_problem(call->link->redis));
    else
        backend_describe_error(backend_of(call), err, &error);
    call->done(call->arg, &error, FK_LIT(""));
    return true;
}

/* On failure, ends the call and returns false. */
static bool send_one(struct blocking_call *call, fk_redis_frame_fn *done, fk_bytes command)
{
    struct error error;

    if (command.len && fk_redis_send(call->link->redis, done, call, command, 1) == 0)
        return true;
    error_no_memory(&error);
    call->done(call->arg, &error, FK_LIT(""));
    return false;
}

/* Also frees the buffer. */
static bool send_built(struct blocking_call *call, fk_redis_frame_fn *done, fk_buf *command)
{
    bool sent = send_one(call, done, command->failed ? FK_LIT("") : fk_buf_bytes(command));

    fk_buf_clear(command);
    return sent;
}

static bool took_nothing(const struct blocking_call *call, fk_bytes reply)
{
    fk_resp_kind kind = fk_resp_next(&reply).kind;

    return kind == FK_RESP_NULL ||
           (kind != FK_RESP_ERROR && blocking_awaits_writes(fk_buf_bytes(&call->command)));
}

static void attempt_at(struct blocking_call *call, const char *url);

/* Returns false if the reply is no redirect. */
static bool follow_redirect(struct blocking_call *call, fk_bytes reply)
{
    struct backend *backend = backend_of(call);
    char url[NODE_URL_SIZE];

    /* WAIT covers the writes to one server, so it is never redirected to another. */
    if (reply.ptr[0] != '-' || blocking_awaits_writes(fk_buf_bytes(&call->command)))
        return false;

    snprintf(url, sizeof url, "%s", call->link->url);
    enum redirect redirect = backend_redirect(backend, reply, url);
    if (redirect == REDIRECT_NONE)
        return false;

    if (redirect == REDIRECT_DOWN || ++call->redirects > MAX_REDIRECTS)
        return fail_on_error(call, redirect == REDIRECT_DOWN ? -EHOSTDOWN : -EBUSY);

    release_link(call, redirect != REDIRECT_LATER); /* a demoted master hangs up */
    call->resumed = true;
    call->asking = redirect == REDIRECT_ASK;
    if (redirect == REDIRECT_LATER)
        fk_timer_start(backend->loop, &call->timer, backend_retry_delay(backend));
    else
        attempt_at(call, url);
    return true;
}

/* Suspended calls block again all at once, or those of one connection might never all be ready. */
static void schedule_attempt(struct blocking_call *call, bool suspended)
{
    struct link_pool *pool = call->pool;
    fk_time now = fk_loop_now(pool->backend->loop);

    if (suspended && pool->suspension_end <= now)
        pool->suspension_end = now + SUSPEND_TIME;
    call->suspended = suspended;
    call->resumed = true;
    fk_timer_start(pool->backend->loop, &call->timer, suspended ? pool->suspension_end - now : 0);
}

static void on_reply(void *arg, int err, fk_bytes reply)
{
    struct blocking_call *call = arg;

    if (fail_on_error(call, err) || follow_redirect(call, reply))
        return;
    if (call->unblocked && call->purpose != UNBLOCK_TO_END && time_left(call) > 0 &&
        took_nothing(call, reply)) {
        release_link(call, false);
        schedule_attempt(call, call->purpose == UNBLOCK_TO_SUSPEND);
        schedule_renewal(call);
        call->redirects = 0;
        return;
    }
    if (!call->unblocked)
        release_link(call, true);
    call->done(call->arg, NULL, reply);
}

/* After an ASK, each command for the slot needs an ASKING of its own. */
static bool send_asking_if_needed(struct blocking_call *call)
{
    return !call->asking || send_one(call, NULL, FK_LIT("*1\r\n$6\r\nASKING\r\n"));
}

static void block(struct blocking_call *call)
{
    fk_bytes command = fk_buf_bytes(&call->command);
    fk_time left = time_left(call);
    fk_buf shortened = { 0 };

    if (!send_asking_if_needed(call))
        return;
    call->asking = false;
    if (call->resumed && left != FK_NEVER) {
        blocking_put_with_timeout(&shortened, command, left);
        send_built(call, on_reply, &shortened);
    } else {
        send_one(call, on_reply, command);
    }
}

static void pin_next_id(struct blocking_call *call);

static void on_last_entry(void *arg, int err, fk_bytes reply)
{
    struct blocking_call *call = arg;

    if (fail_on_error(call, err))
        return;

    fk_resp_item entries = fk_resp_next(&reply);
    fk_bytes id = entries.kind == FK_RESP_ARRAY ? FK_LIT("0-0") : FK_LIT("$");
    if (entries.kind == FK_RESP_ARRAY && fk_resp_next(&reply).kind == FK_RESP_ARRAY)
        id = frame_next(&reply);

    frame_put_argument(&call->pinned, id);
    pin_next_id(call);
}

/*
 * XREAD's $ means "from now on", so a second attempt would skip what came since the first. Each is
 * replaced by its stream's last id.
 */
static void pin_next_id(struct blocking_call *call)
{
    while (call->unpinned.ids.len) {
        fk_bytes key = frame_next(&call->unpinned.keys);
        fk_bytes id = fk_resp_next_value(&call->unpinned.ids);

        if (fk_equal(id, FK_LIT("$1\r\n$\r\n"))) {
            fk_bytes words[] = { FK_LIT("XREVRANGE"), key,        FK_LIT("+"), FK_LIT("-"),
                                 FK_LIT("COUNT"),     FK_LIT("1") };
            fk_buf command = { 0 };
            if (!send_asking_if_needed(call))
                return;
            fk_resp_put_command(&command, words, sizeof words / sizeof *words);
            send_built(call, on_last_entry, &command);
            return;
        }
        fk_buf_put(&call->pinned, id);
    }
    if (!call->pinned.failed) {
        fk_buf_clear(&call->command);
        call->command = call->pinned;
        call->pinned = (fk_buf){ 0 };
    }
    block(call);
}

/* Returns whether the reply was an error, which ends the call. */
static bool finish_on_any_error(struct blocking_call *call, int err, fk_bytes reply)
{
    if (fail_on_error(call, err))
        return true;
    if (reply.ptr[0] != '-')
        return false;
    call->done(call->arg, NULL, reply);
    return true;
}

static void on_marker_set(void *arg, int err, fk_bytes reply)
{
    finish_on_any_error(arg, err, reply);
}

static void on_marker_written(void *arg, int err, fk_bytes reply)
{
    if (!finish_on_any_error(arg, err, reply))
        block(arg);
}

/*
 * WAIT and WAITAOF cover only what precedes the last write on their own link, so send a dummy write
 * first. A message reaches the replicas, but only a change to a key reaches the append-only file.
 */
static void write_marker(struct blocking_call *call)
{
    if (fk_equal_nocase(frame_open(fk_buf_bytes(&call->command)).name, FK_LIT("wait")))
        send_one(call, on_marker_written,
                 FK_LIT("*3\r\n$7\r\nPUBLISH\r\n$13\r\n__fyke__:wait\r\n$0\r\n\r\n"));
    else if (send_one(call, on_marker_set,
                      FK_LIT("*3\r\n$3\r\nSET\r\n$13\r\n__fyke__:wait\r\n$0\r\n\r\n")))
        send_one(call, on_marker_written, FK_LIT("*2\r\n$3\r\nDEL\r\n$13\r\n__fyke__:wait\r\n"));
}

/* Redis has answered, so from here on its silence may last as long as the command's timeout. */
static void on_client_id(void *arg, int err, fk_bytes reply)
{
    struct blocking_call *call = arg;

    if (fail_on_error(call, err))
        return;
    call->client_id = reply.ptr[0] == ':' ? fk_resp_next(&reply).number : -1;
    fk_timer_start(backend_of(call)->loop, &call->timer,
                   fk_time_after(backend_of(call)->options.timeout, time_left(call)));
}

/* So that no token starves another, a full pool still serves a token below its equal share. */
static bool may_acquire(const struct blocking_call *call, struct error *error)
{
    const struct link_pool *pool = call->pool;
    bool is_full = link_pool_is_full(pool);
    bool is_large = call->held > SMALL_REQUEST;
    const struct blocking_call *each;
    size_t held = call->held;
    int links = 0;

    if (call->resumed || (!is_full && !is_large))
        return true;
    LIST_FOREACH (each, &pool->calls, in_pool) {
        if (each->link && each->owner == call->owner) {
            links++;
            held += each->held;
        }
    }
    if (is_full && links >= MAX(pool->limit / pool->tokens, 1))
        return error_set(error, ERROR_UNAVAILABLE,
                         "this worker has %d commands blocking already; see --max-blocking",
                         pool->count - pool->idle_count);
    if (is_large && held > pool->max_held)
        return error_set(error, ERROR_UNAVAILABLE,
                         "this token's blocking requests would exceed its share of --memory");
    return true;
}

/*
 * The call is unblocked at the former master, and then renewed at the new one. If that cannot be
 * done, the link soon fails it. So it does a WAIT, whose writes the new master may lack.
 */
static void on_failover(void *arg)
{
    struct blocking_call *call = arg;

    call->is_at_former_master = true;
    if (!blocking_awaits_writes(fk_buf_bytes(&call->command)))
        fk_timer_start_fixed_delay(backend_of(call)->loop, &call->unblocker, 0, UNBLOCK_INTERVAL);
}

/* A command that was not sent yet goes to the next connection, which has another CLIENT ID. */
static void on_connection_lost(void *arg)
{
    struct blocking_call *call = arg;

    call->is_at_former_master = false;
    if (call->client_id > 0)
        call->client_id = -1;
}

static void attempt_at(struct blocking_call *call, const char *url)
{
    struct backend *backend = backend_of(call);
    fk_bytes command = fk_buf_bytes(&call->command);
    struct error error;

    call->suspended = false;
    if (may_acquire(call, &error) && !(call->link = link_pool_acquire(call->pool, url)))
        error_no_memory(&error);
    if (!call->link) {
        call->done(call->arg, &error, FK_LIT(""));
        return;
    }
    call->link->on_failover = on_failover;
    call->link->on_lost = on_connection_lost;
    call->link->arg = call;
    fk_timer_start(backend->loop, &call->timer, backend->options.timeout);
    if (!send_one(call, on_client_id, FK_LIT("*2\r\n$6\r\nCLIENT\r\n$2\r\nID\r\n")))
        return;

    if (blocking_awaits_writes(command)) {
        write_marker(call);
        return;
    }
    call->unpinned = blocking_streams(command);
    fk_buf_put(&call->pinned, fk_slice(command, 0, command.len - call->unpinned.ids.len));
    pin_next_id(call);
}

static void on_timer(void *arg)
{
    struct blocking_call *call = arg;
    char url[NODE_URL_SIZE];
    struct error error;

    if (call->link)
        fail_on_error(call, -ETIMEDOUT);
    else if (backend_locate(backend_of(call), fk_buf_bytes(&call->command), url, &error))
        attempt_at(call, url);
    else
        call->done(call->arg, &error, FK_LIT(""));
}

/* The call may be gone by now. */
static void on_unblocked(void *arg, int err, fk_bytes reply)
{
    struct link_pool *pool = arg;
    fk_resp_item item = fk_resp_next(&reply);

    pool->cannot_unblock =
        !err && item.kind == FK_RESP_ERROR && reply_is_permanent_error(item.text);
}

static void cancel(struct blocking_call *call)
{
    struct error error;

    error_set(&error, ERROR_UNAVAILABLE,
              "the server is stopping; the command no longer blocks, and %s",
              call->link ? "may have run" : "did not run");
    call->done(call->arg, &error, FK_LIT(""));
}

void blocking_cancel_all(struct link_pool *pool)
{
    for (struct blocking_call *call = LIST_FIRST(&pool->calls), *next; call; call = next) {
        next = LIST_NEXT(call, in_pool);
        cancel(call);
    }
}

static void unblock(void *arg)
{
    struct blocking_call *call = arg;
    struct link_pool *pool = call->pool;
    char id[sizeof "-9223372036854775808"];
    char url[NODE_URL_SIZE];
    fk_buf command = { 0 };

    /* If unblocking has not worked for so long, the end of the drain would drop the client. */
    if (call->purpose == UNBLOCK_TO_END &&
        fk_loop_now(pool->backend->loop) - pool->grace_end >= pool->grace) {
        cancel(call);
        return;
    }
    if (call->purpose != UNBLOCK_TO_END && !can_take_back(call)) {
        schedule_renewal(call);
        return;
    }
    if (call->client_id <= 0)
        return;
    snprintf(url, sizeof url, "%s", call->link->url);
    if (call->is_at_former_master &&
        fk_redis_url_with_address(url, url, fk_redis_address(call->link->redis)) < 0)
        return;
    /* The next connection may be to another server, where the id is another client's. */
    if (backend_is_reconnecting(backend_of(call), url))
        return;
    snprintf(id, sizeof id, "%" PRId64, call->client_id);
    fk_resp_put_command(&command, (fk_bytes[]){ FK_LIT("CLIENT"), FK_LIT("UNBLOCK"), fk_text(id) },
                        3);
    if (!command.failed)
        backend_send_to(backend_of(call), url, on_unblocked, pool, fk_buf_bytes(&command), 1);
    fk_buf_clear(&command);
    call->unblocked = true;
}

struct blocking_call *blocking_call_start(struct link_pool *pool,
                                          const struct blocking_options *options)
{
    fk_bytes command = options->command;
    fk_time until = options->until;
    fk_loop *loop = pool->backend->loop;
    struct blocking_call *call = fk_alloc(sizeof *call);
    if (!call)
        return NULL;

    *call = (struct blocking_call){
        .pool = pool,
        .owner = options->owner,
        .held = options->held + command.len,
        .done = options->done,
        .arg = options->arg,
        .until = until ? until : fk_time_after(fk_loop_now(loop), blocking_timeout(command)),
        .resumed = until != 0,
        .timer = { .run = on_timer, .arg = call },
        .unblocker = { .run = unblock, .arg = call },
    };
    LIST_INSERT_HEAD(&pool->calls, call, in_pool);
    fk_buf_put(&call->command, command);
    if (call->command.failed) {
        blocking_call_free(call);
        return NULL;
    }
    fk_timer_start(loop, &call->timer, 0);
    schedule_renewal(call);
    return call;
}

/*
 * Redis reads each of its clients once in a turn of its loop. After one PING on the shared link it
 * has read the command, and after a second the close that follows it.
 */
struct fence {
    struct backend *backend;
    void (*noticed)(void *arg);
    void *arg;
    int pings_left;
    char url[NODE_URL_SIZE];
};

static fk_redis_frame_fn on_pong;

static bool send_ping(struct fence *fence)
{
    return fence->pings_left-- > 0 && backend_send_to(fence->backend, fence->url, on_pong, fence,
                                                      FK_LIT("*1\r\n$4\r\nPING\r\n"), 1) == 0;
}

static void on_pong(void *arg, int err, fk_bytes reply)
{
    struct fence *fence = arg;

    (void)reply;
    if (!err && send_ping(fence))
        return;
    fence->noticed(fence->arg);
    fk_free(fence);
}

bool blocking_call_abandon(struct blocking_call *call, void (*noticed)(void *arg), void *arg)
{
    struct fence *fence = call->link ? fk_alloc(sizeof *fence) : NULL;

    if (!fence)
        return false;
    *fence = (struct fence){ backend_of(call), noticed, arg, .pings_left = 2 };
    snprintf(fence->url, sizeof fence->url, "%s", call->link->url);
    release_link(call, false);
    if (send_ping(fence))
        return true;
    fk_free(fence);
    return false;
}

void blocking_call_drain(struct blocking_call *call)
{
    struct link_pool *pool = call->pool;
    fk_loop *loop = pool->backend->loop;

    if (!pool->grace_end)
        pool->grace_end = fk_time_after(fk_loop_now(loop), pool->grace);
    if (call->purpose != UNBLOCK_TO_END)
        schedule_unblock(call, UNBLOCK_TO_END, MAX(pool->grace_end - fk_loop_now(loop), 0));
}

int blocking_call_suspend(struct blocking_call *call, fk_bytes *command, fk_time *until)
{
    *command = fk_buf_bytes(&call->command);
    *until = call->until;
    if (call->suspended)
        return 0;
    if (!can_take_back(call))
        return -ENOTSUP;
    if (call->purpose == UNBLOCK_TO_RENEW)
        schedule_unblock(call, UNBLOCK_TO_SUSPEND, 0);
    return -EAGAIN;
}

void blocking_call_resume(struct blocking_call *call)
{
    if (call->purpose == UNBLOCK_TO_SUSPEND)
        schedule_renewal(call);
    if (call->suspended)
        schedule_attempt(call, false);
}
