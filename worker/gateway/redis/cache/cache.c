/*
 * Answers reads from the store, and watches the commands that go to Redis: the replies to reads
 * fill the store, and the replies to writes invalidate it.
 *
 * Redis sends no invalidation until it deletes an expired key, which may be much later. So each
 * fill also asks for the key's PTTL, and the entry expires on its own.
 */
#include "worker/gateway/redis/cache/cache.h"

#include "worker/gateway/redis/metrics.h"

#include <errno.h>
#include <sys/param.h>

enum { MAX_FILLS = 256, TTL_NONE = -1, TTL_NO_KEY = -2, TTL_UNKNOWN = -3 };

/* A key whose value will be cached when it arrives. */
struct fill {
    const char *key; /* points into the commands, since they may name one key twice */
    uint64_t stamp;
    int64_t ttl;
};

/* Commands in flight. The PTTLs are sent first, so each TTL is known before its value arrives. */
struct cache_request {
    struct tracker *tracker;
    fk_redis_frame_fn *done;
    void *arg;
    fk_bytes commands; /* kept */
    fk_bytes unanswered;
    bool is_transaction;
    fk_time sent_at;
    size_t replies_due; /* including those to the PTTLs */
    size_t fill_count, ttls_known, fills_done;
    struct fill fills[];
};

static fk_bytes look_up_all(struct tracker *tracker, struct frame frame)
{
    fk_buf reply = { 0 };
    fk_bytes kept = { 0 };
    bool found = true;

    while (found && frame.args.len && !reply.failed) {
        fk_bytes value = store_find(tracker->store, &tracker->source, frame_next(&frame.args));
        found = value.len > 0;
        fk_buf_put(&reply, value);
        fk_drop(&value);
    }
    frame_end_command(&reply, 0,
                      frame.count - 1); /* a reply has the same array header as a command */
    if (found && !reply.failed)
        fk_keep(&kept, fk_buf_bytes(&reply));
    fk_buf_clear(&reply);
    return kept;
}

fk_bytes cache_look_up(struct tracker *tracker, const struct command *command, struct frame frame)
{
    if (command->caching == CACHING_GET && frame.count == 2)
        return store_find(tracker->store, &tracker->source, frame_next(&frame.args));
    if (command->caching == CACHING_MGET && frame.count > 1)
        return look_up_all(tracker, frame);
    return FK_LIT("");
}

/* A command that is not known is assumed to write anything. */
static enum caching caching_of(const struct tracker *tracker, const struct frame *frame)
{
    struct command_table *table = tracker->backend->table;
    const struct command *command = table ? command_table_find(table, frame) : NULL;

    return command ? command->caching : CACHING_WRITES_ANY;
}

static bool is_read(enum caching caching)
{
    return caching == CACHING_GET || caching == CACHING_MGET;
}

/*
 * Every argument is treated as a key, which is simpler than finding each command's key positions.
 */
static void invalidate(struct store *store, enum caching caching, fk_bytes args)
{
    if (caching == CACHING_WRITES_ANY)
        store_invalidate_all(store);
    while (caching == CACHING_WRITES_NAMED && args.len) {
        fk_bytes key = frame_next(&args);
        if (store_covers(store, key))
            store_invalidate(store, key);
    }
}

void cache_note_ended(struct tracker *tracker, fk_bytes command)
{
    struct frame frame = frame_open(command);

    invalidate(tracker->store, caching_of(tracker, &frame), frame.args);
}

/*
 * The TTL and the value must agree on whether the key exists. They do not if it expired between the
 * two commands, or if it has another type, for which MGET also gives null.
 */
static void add_value(const struct cache_request *request, const struct fill *fill, fk_bytes key,
                      fk_bytes value)
{
    bool is_string = value.len > 0 && value.ptr[0] == '$';
    bool exists = is_string && value.ptr[1] != '-';
    fk_time life =
        fill->ttl < 0 ? CACHE_MAX_AGE : FK_MS(MIN(fill->ttl, CACHE_MAX_AGE / FK_MS(1)) - 1);

    if (!is_string || fill->ttl == TTL_UNKNOWN || exists == (fill->ttl == TTL_NO_KEY))
        return;
    store_add(request->tracker->store, &request->tracker->source, key, fill->stamp, value,
              request->sent_at + life);
}

static void add_values(struct cache_request *request, fk_bytes keys, fk_bytes values)
{
    if (values.len && values.ptr[0] == '*')
        fk_resp_next(&values);
    while (keys.len && request->fills_done < request->fill_count) {
        fk_bytes key = frame_next(&keys);
        fk_bytes value = fk_resp_next_value(&values);

        if (key.ptr == request->fills[request->fills_done].key)
            add_value(request, &request->fills[request->fills_done++], key, value);
    }
}

static bool covers_any(const struct store *store, fk_bytes keys)
{
    while (keys.len)
        if (store_covers(store, frame_next(&keys)))
            return true;
    return false;
}

static void apply_next_reply(struct cache_request *request, fk_bytes reply)
{
    struct frame frame = frame_open(fk_resp_next_value(&request->unanswered));
    enum caching caching = caching_of(request->tracker, &frame);

    if (is_read(caching) && covers_any(request->tracker->store, frame.args))
        fk_counter_add(&gateway_metrics[METRIC_CACHE_MISSES], 1);
    if (is_read(caching))
        add_values(request, frame.args, reply);
    else
        invalidate(request->tracker->store, caching, frame.args);
}

static void count_reply(struct cache_request *request)
{
    if (--request->replies_due > 0)
        return;
    fk_drop(&request->commands);
    fk_free(request);
}

static void on_reply(void *arg, int err, fk_bytes reply)
{
    struct cache_request *request = arg;

    /* A transaction's commands have run only when EXEC is answered. */
    if (!request->is_transaction)
        apply_next_reply(request, reply);
    while (request->replies_due == 1 && request->unanswered.len)
        apply_next_reply(request, FK_LIT(""));
    request->done(request->arg, err, reply);
    count_reply(request);
}

static void on_ttl(void *arg, int err, fk_bytes reply)
{
    struct cache_request *request = arg;
    fk_resp_item item = fk_resp_next(&reply);

    request->fills[request->ttls_known++].ttl =
        !err && item.kind == FK_RESP_INTEGER ? item.number : TTL_UNKNOWN;
    count_reply(request);
}

/* Appends a PTTL for each key to cache, and notes it in `fills`. Returns how many. */
static size_t plan_fills(struct tracker *tracker, fk_bytes commands, struct fill fills[MAX_FILLS],
                         fk_buf *ttl_commands)
{
    size_t count = 0;

    while (commands.len && count < MAX_FILLS) {
        struct frame frame = frame_open(fk_resp_next_value(&commands));
        bool reads = is_read(caching_of(tracker, &frame));

        while (reads && frame.args.len && count < MAX_FILLS) {
            fk_bytes key = frame_next(&frame.args);
            if (!store_covers(tracker->store, key))
                continue;
            fills[count++] =
                (struct fill){ key.ptr, store_stamp(tracker->store, key), TTL_UNKNOWN };
            fk_resp_put_command(ttl_commands, (fk_bytes[]){ FK_LIT("PTTL"), key }, 2);
        }
    }
    return count;
}

/* Sends the PTTLs. The request takes over the kept commands, unless this returns NULL. */
static struct cache_request *new_request(struct tracker *tracker, fk_bytes commands)
{
    struct backend *backend = tracker->backend;
    bool is_transaction = fk_equal_nocase(frame_open(commands).name, FK_LIT("multi"));
    bool may_fill = tracker->tracking && !is_transaction && !backend->is_sharded;
    struct fill fills[MAX_FILLS];
    fk_buf ttl_commands = { 0 };
    size_t count = may_fill ? plan_fills(tracker, commands, fills, &ttl_commands) : 0;
    struct cache_request *request = fk_alloc(sizeof *request + count * sizeof *fills);

    if (request) {
        *request = (struct cache_request){ .tracker = tracker,
                                           .commands = commands,
                                           .unanswered = commands,
                                           .is_transaction = is_transaction,
                                           .sent_at = fk_loop_now(backend->loop) };
        memcpy(request->fills, fills, count * sizeof *fills);
        if (count && !ttl_commands.failed &&
            backend_send(backend, on_ttl, request, fk_buf_bytes(&ttl_commands), count) == 0)
            request->fill_count = request->replies_due = count;
    }
    fk_buf_clear(&ttl_commands);
    return request;
}

int cache_send(struct tracker *tracker, fk_redis_frame_fn *done, void *arg, fk_bytes commands,
               size_t count)
{
    fk_bytes kept;
    struct cache_request *request =
        fk_keep(&kept, commands) == 0 ? new_request(tracker, kept) : NULL;

    if (!request) {
        fk_drop(&kept);
        return -ENOMEM;
    }
    request->done = done;
    request->arg = arg;

    int err = backend_send(tracker->backend, on_reply, request, kept, count);
    request->replies_due += err ? 1 : count;
    if (err)
        count_reply(request);
    return err;
}
