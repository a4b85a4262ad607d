#include "worker/gateway/redis/blocking.h"

#include "worker/gateway/redis/blocking_syntax.h"
#include "worker/gateway/redis/frame.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/param.h>

#define UNBLOCK_INTERVAL FK_MS(50)
#define RETRY_PAUSE FK_MS(20)
#define FAILOVER_PAUSE FK_MS(200)
#define SUSPENSION FK_SECONDS(1)

enum { MAX_REDIRECTS = 250, SMALL_REQUEST = 4096 };

struct blocking_call {
    struct link_pool *pool;
    LIST_ENTRY(blocking_call) in_pool;
    const void *owner;
    size_t held;
    struct link *link; /* NULL before each attempt, and while suspended */
    blocking_call_done_fn *done;
    void *arg;

    fk_buf command;
    fk_time until;
    fk_timer timer; /* with a link, for giving up; without, for the next attempt */
    fk_timer unblocker;
    int64_t client_id; /* the link's, in Redis: 0 until it is known, -1 if it is refused */

    struct blocking_streams unpinned; /* see pin_next_id() */
    fk_buf pinned;

    int redirects;
    bool asking; /* the next attempt follows an ASK */
    bool resumed;
    bool suspended;
    bool ending;    /* its unblocking is final */
    bool unblocked; /* a CLIENT UNBLOCK may be under way, so the link is not to be reused */
};

static struct backend *backend_of(const struct blocking_call *wait)
{
    return wait->pool->backend;
}

static fk_time time_left(const struct blocking_call *wait)
{
    return wait->until == FK_NEVER ? FK_NEVER : wait->until - fk_loop_now(backend_of(wait)->loop);
}

static void release_link(struct blocking_call *wait, bool reusable)
{
    struct link *link = wait->link;

    wait->link = NULL;
    if (link)
        (reusable && !wait->unblocked ? link_give_back : link_close)(link);
    wait->client_id = 0;
    wait->unblocked = false;
    fk_buf_clear(&wait->pinned);
}

void blocking_call_free(struct blocking_call *wait)
{
    LIST_REMOVE(wait, in_pool);
    release_link(wait, false);
    fk_timer_cancel(backend_of(wait)->loop, &wait->timer);
    fk_timer_cancel(backend_of(wait)->loop, &wait->unblocker);
    fk_buf_clear(&wait->command);
    fk_free(wait);
}

/* Returns whether there was an error. After one, the wait is gone or has closed its link. */
static bool give_up_on(struct blocking_call *wait, int err)
{
    struct error why;

    if (!err || !wait->link)
        return err;
    if (err == -ENOTCONN)
        error_set(&why, ERROR_UNAVAILABLE, "Redis is unreachable: %s",
                  fk_redis_problem(wait->link->redis));
    else
        backend_explain(backend_of(wait), err, &why);
    wait->done(wait->arg, &why, FK_LIT(""));
    return true;
}

static bool send_one(struct blocking_call *wait, fk_redis_frame_fn *done, fk_bytes command)
{
    struct error why;

    if (command.len && fk_redis_send(wait->link->redis, done, wait, command, 1) == 0)
        return true;
    error_no_memory(&why);
    wait->done(wait->arg, &why, FK_LIT(""));
    return false;
}

/* Also frees the buffer. */
static bool send_built(struct blocking_call *wait, fk_redis_frame_fn *done, fk_buf *command)
{
    bool sent = send_one(wait, done, command->failed ? FK_LIT("") : fk_buf_bytes(command));

    fk_buf_clear(command);
    return sent;
}

static bool took_nothing(const struct blocking_call *wait, fk_bytes reply)
{
    fk_resp_kind kind = fk_resp_next(&reply).kind;

    return kind == FK_RESP_NULL ||
           (kind != FK_RESP_ERROR && blocking_awaits_writes(fk_buf_bytes(&wait->command)));
}

static void attempt_at(struct blocking_call *wait, const char *url);

/* Returns false if the reply is no redirect. */
static bool follow_redirect(struct blocking_call *wait, fk_bytes reply)
{
    struct backend *backend = backend_of(wait);
    char url[NODE_URL_SIZE];

    snprintf(url, sizeof url, "%s", wait->link->url);
    enum redirect redirect = backend_redirect(backend, reply, url);

    /* A new primary could not vouch for the writes that a WAIT is about. */
    if (!blocking_awaits_writes(fk_buf_bytes(&wait->command)) &&
        backend_is_failing_over(backend, reply))
        redirect = REDIRECT_LATER;
    if (redirect == REDIRECT_NONE)
        return false;

    if (redirect == REDIRECT_DOWN || ++wait->redirects > MAX_REDIRECTS)
        return give_up_on(wait, redirect == REDIRECT_DOWN ? -EHOSTDOWN : -EBUSY);

    release_link(wait, redirect != REDIRECT_LATER); /* a demoted master hangs up */
    wait->resumed = true;
    wait->asking = redirect == REDIRECT_ASK;
    if (redirect == REDIRECT_LATER)
        fk_timer_start(backend->loop, &wait->timer,
                       backend->cluster ? RETRY_PAUSE : FAILOVER_PAUSE);
    else
        attempt_at(wait, url);
    return true;
}

static void block_again(struct blocking_call *wait)
{
    wait->suspended = false;
    wait->resumed = true;
    fk_timer_start(backend_of(wait)->loop, &wait->timer, 0);
}

static void on_reply(void *arg, int err, fk_bytes reply)
{
    struct blocking_call *wait = arg;

    if (give_up_on(wait, err) || follow_redirect(wait, reply))
        return;
    wait->suspended =
        wait->unblocked && !wait->ending && time_left(wait) > 0 && took_nothing(wait, reply);
    if (wait->suspended) {
        release_link(wait, false);
        if (fk_timer_is_pending(&wait->unblocker))
            fk_timer_start(backend_of(wait)->loop, &wait->timer, SUSPENSION);
        else
            block_again(wait);
        fk_timer_cancel(backend_of(wait)->loop, &wait->unblocker);
        return;
    }
    if (!wait->unblocked)
        release_link(wait, true);
    wait->done(wait->arg, NULL, reply);
}

/* After an ASK, each command for the slot needs an ASKING of its own. */
static bool ask_if_told(struct blocking_call *wait)
{
    return !wait->asking || send_one(wait, NULL, FK_LIT("*1\r\n$6\r\nASKING\r\n"));
}

static void block(struct blocking_call *wait)
{
    fk_bytes command = fk_buf_bytes(&wait->command);
    fk_time left = time_left(wait);
    fk_buf shortened = { 0 };

    if (!ask_if_told(wait))
        return;
    wait->asking = false;
    if (wait->resumed && left != FK_NEVER) {
        blocking_put_with_timeout(&shortened, command, left);
        send_built(wait, on_reply, &shortened);
    } else {
        send_one(wait, on_reply, command);
    }
}

static void pin_next_id(struct blocking_call *wait);

static void on_last_entry(void *arg, int err, fk_bytes reply)
{
    struct blocking_call *wait = arg;

    if (give_up_on(wait, err))
        return;

    fk_resp_item entries = fk_resp_next(&reply);
    fk_bytes id = entries.kind == FK_RESP_ARRAY ? FK_LIT("0-0") : FK_LIT("$");
    if (entries.kind == FK_RESP_ARRAY && fk_resp_next(&reply).kind == FK_RESP_ARRAY)
        id = frame_next(&reply);

    frame_put_argument(&wait->pinned, id);
    pin_next_id(wait);
}

/*
 * XREAD's $ means "from now on", so a second attempt would skip what came since the first. Each is
 * replaced by its stream's last id.
 */
static void pin_next_id(struct blocking_call *wait)
{
    while (wait->unpinned.ids.len) {
        fk_bytes key = frame_next(&wait->unpinned.keys);
        fk_bytes id = fk_resp_next_value(&wait->unpinned.ids);

        if (fk_equal(id, FK_LIT("$1\r\n$\r\n"))) {
            fk_bytes words[] = { FK_LIT("XREVRANGE"), key,        FK_LIT("+"), FK_LIT("-"),
                                 FK_LIT("COUNT"),     FK_LIT("1") };
            fk_buf command = { 0 };
            if (!ask_if_told(wait))
                return;
            fk_resp_put_command(&command, words, sizeof words / sizeof *words);
            send_built(wait, on_last_entry, &command);
            return;
        }
        fk_buf_put(&wait->pinned, id);
    }
    if (!wait->pinned.failed) {
        fk_buf_clear(&wait->command);
        wait->command = wait->pinned;
        wait->pinned = (fk_buf){ 0 };
    }
    block(wait);
}

/* Returns whether the reply was an error, which ends the wait. */
static bool end_on_error(struct blocking_call *wait, int err, fk_bytes reply)
{
    if (give_up_on(wait, err))
        return true;
    if (reply.ptr[0] != '-')
        return false;
    wait->done(wait->arg, NULL, reply);
    return true;
}

static void on_marker_set(void *arg, int err, fk_bytes reply)
{
    end_on_error(arg, err, reply);
}

static void on_caught_up(void *arg, int err, fk_bytes reply)
{
    if (!end_on_error(arg, err, reply))
        block(arg);
}

/*
 * WAIT and WAITAOF cover only what precedes their own link's last write, so the link makes one. A
 * message reaches the replicas, but only a change to a key reaches the append-only file.
 */
static void catch_up_with_writes(struct blocking_call *wait)
{
    if (fk_equal_nocase(frame_open(fk_buf_bytes(&wait->command)).name, FK_LIT("wait")))
        send_one(wait, on_caught_up,
                 FK_LIT("*3\r\n$7\r\nPUBLISH\r\n$13\r\n__fyke__:wait\r\n$0\r\n\r\n"));
    else if (send_one(wait, on_marker_set,
                      FK_LIT("*3\r\n$3\r\nSET\r\n$13\r\n__fyke__:wait\r\n$0\r\n\r\n")))
        send_one(wait, on_caught_up, FK_LIT("*2\r\n$3\r\nDEL\r\n$13\r\n__fyke__:wait\r\n"));
}

/* Redis is there, so from now on its silence may last as long as the command's timeout. */
static void on_client_id(void *arg, int err, fk_bytes reply)
{
    struct blocking_call *wait = arg;

    if (give_up_on(wait, err))
        return;
    wait->client_id = reply.ptr[0] == ':' ? fk_resp_next(&reply).number : -1;
    fk_timer_start(backend_of(wait)->loop, &wait->timer,
                   fk_time_after(backend_of(wait)->options.timeout, time_left(wait)));
}

/* No token may lock out another: a full pool still serves one with less than an equal share. */
static bool may_borrow(const struct blocking_call *wait, struct error *why)
{
    const struct link_pool *pool = wait->pool;
    bool is_full = link_pool_is_full(pool);
    bool is_large = wait->held > SMALL_REQUEST;
    const struct blocking_call *each;
    size_t held = wait->held;
    int links = 0;

    if (wait->resumed || (!is_full && !is_large))
        return true;
    LIST_FOREACH (each, &pool->waits, in_pool) {
        if (each->link && each->owner == wait->owner) {
            links++;
            held += each->held;
        }
    }
    if (is_full && links >= MAX(pool->limit / pool->tokens, 1))
        return error_set(why, ERROR_UNAVAILABLE,
                         "this worker has %d commands blocking already; see --max-blocking",
                         pool->count - pool->idle_count);
    if (is_large && held > pool->max_held)
        return error_set(why, ERROR_UNAVAILABLE,
                         "this token's blocking requests would exceed its share of --memory");
    return true;
}

static void attempt_at(struct blocking_call *wait, const char *url)
{
    struct backend *backend = backend_of(wait);
    fk_bytes command = fk_buf_bytes(&wait->command);
    struct error why;

    wait->resumed |= wait->suspended;
    wait->suspended = false;
    if (may_borrow(wait, &why) && !(wait->link = link_borrow(wait->pool, url)))
        error_no_memory(&why);
    if (!wait->link) {
        wait->done(wait->arg, &why, FK_LIT(""));
        return;
    }
    fk_timer_start(backend->loop, &wait->timer, backend->options.timeout);
    if (!send_one(wait, on_client_id, FK_LIT("*2\r\n$6\r\nCLIENT\r\n$2\r\nID\r\n")))
        return;

    if (blocking_awaits_writes(command)) {
        catch_up_with_writes(wait);
        return;
    }
    wait->unpinned = blocking_streams(command);
    fk_buf_put(&wait->pinned, fk_slice(command, 0, command.len - wait->unpinned.ids.len));
    pin_next_id(wait);
}

static void on_timer(void *arg)
{
    struct blocking_call *wait = arg;
    char url[NODE_URL_SIZE];
    struct error why;

    if (wait->link)
        give_up_on(wait, -ETIMEDOUT);
    else if (backend_locate(backend_of(wait), fk_buf_bytes(&wait->command), url, &why))
        attempt_at(wait, url);
    else
        wait->done(wait->arg, &why, FK_LIT(""));
}

/* Unblocking has not worked, and the end of the drain would drop the client. */
static bool is_overdue(const struct blocking_call *wait)
{
    const struct link_pool *pool = wait->pool;

    return wait->ending && fk_loop_now(pool->backend->loop) - pool->grace_end >= pool->grace;
}

/* The wait may be gone by now. */
static void on_unblocked(void *arg, int err, fk_bytes reply)
{
    struct link_pool *pool = arg;
    fk_resp_item item = fk_resp_next(&reply);

    pool->cannot_unblock =
        !err && item.kind == FK_RESP_ERROR && reply_is_permanent_error(item.text);
}

static void cancel(struct blocking_call *wait)
{
    struct error why;

    error_set(&why, ERROR_UNAVAILABLE,
              "the server is stopping; the command no longer blocks, and %s",
              wait->link ? "may have run" : "did not run");
    wait->done(wait->arg, &why, FK_LIT(""));
}

void wait_cancel_all(struct link_pool *pool)
{
    for (struct blocking_call *wait = LIST_FIRST(&pool->waits), *next; wait; wait = next) {
        next = LIST_NEXT(wait, in_pool);
        cancel(wait);
    }
}

/* It repeats, since it may reach Redis before the command does. */
static void unblock(void *arg)
{
    struct blocking_call *wait = arg;
    char id[sizeof "-9223372036854775808"];
    fk_buf command = { 0 };

    if (is_overdue(wait)) {
        cancel(wait);
        return;
    }
    if (wait->pool->cannot_unblock && !wait->ending) {
        fk_timer_cancel(backend_of(wait)->loop, &wait->unblocker);
        return;
    }
    if (wait->client_id <= 0)
        return;
    snprintf(id, sizeof id, "%" PRId64, wait->client_id);
    fk_resp_put_command(&command, (fk_bytes[]){ FK_LIT("CLIENT"), FK_LIT("UNBLOCK"), fk_text(id) },
                        3);
    if (!command.failed)
        backend_send_to(backend_of(wait), wait->link->url, on_unblocked, wait->pool,
                        fk_buf_bytes(&command), 1);
    fk_buf_clear(&command);
    wait->unblocked = true;
}

struct blocking_call *blocking_call_start(struct link_pool *pool,
                                          const struct wait_options *options)
{
    fk_bytes command = options->command;
    fk_time until = options->until;
    fk_loop *loop = pool->backend->loop;
    struct blocking_call *wait = fk_alloc(sizeof *wait);
    if (!wait)
        return NULL;

    *wait = (struct blocking_call){
        .pool = pool,
        .owner = options->owner,
        .held = options->held + command.len,
        .done = options->done,
        .arg = options->arg,
        .until = until ? until : fk_time_after(fk_loop_now(loop), blocking_timeout(command)),
        .resumed = until != 0,
        .timer = { .run = on_timer, .arg = wait },
        .unblocker = { .run = unblock, .arg = wait },
    };
    LIST_INSERT_HEAD(&pool->waits, wait, in_pool);
    fk_buf_put(&wait->command, command);
    if (wait->command.failed) {
        blocking_call_free(wait);
        return NULL;
    }
    fk_timer_start(loop, &wait->timer, 0);
    return wait;
}

void blocking_call_drain(struct blocking_call *wait)
{
    struct link_pool *pool = wait->pool;
    fk_loop *loop = pool->backend->loop;

    if (!pool->grace_end)
        pool->grace_end = fk_time_after(fk_loop_now(loop), pool->grace);
    if (!wait->ending) {
        fk_time left = pool->grace_end - fk_loop_now(loop);
        fk_timer_start_fixed_delay(loop, &wait->unblocker, MAX(left, 0), UNBLOCK_INTERVAL);
    }
    wait->ending = true;
}

int blocking_call_suspend(struct blocking_call *wait, fk_bytes *command, fk_time *until)
{
    *command = fk_buf_bytes(&wait->command);
    *until = wait->until;
    if (wait->suspended)
        return 0;
    if (wait->client_id < 0 || wait->pool->cannot_unblock || !blocking_is_known(*command))
        return -ENOTSUP;
    if (!fk_timer_is_pending(&wait->unblocker))
        fk_timer_start_fixed_delay(backend_of(wait)->loop, &wait->unblocker, 0, UNBLOCK_INTERVAL);
    return -EAGAIN;
}

void wait_resume(struct blocking_call *wait)
{
    if (!wait->ending)
        fk_timer_cancel(backend_of(wait)->loop, &wait->unblocker);
    if (wait->suspended)
        block_again(wait);
}
