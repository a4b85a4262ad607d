#include "worker/gateway/redis/cache/cache.h"

#include "worker/gateway/redis/metrics.h"

#include <errno.h>
#include <sys/param.h>

enum { MAX_FILLS = 256, TTL_NONE = -1, TTL_NO_KEY = -2, TTL_UNKNOWN = -3 };

/* A key that is being read, for the cache too. */
struct fill {
    const char *key; /* where it is in the round's commands, which tells it from a namesake */
    uint64_t stamp;
    int64_t ttl;
};

/* Commands on their way. The PTTLs of the fills go first, so each is known when its value comes. */
struct round {
    struct tracker *tracker;
    fk_redis_frame_fn *done;
    void *arg;
    fk_bytes commands; /* kept */
    fk_bytes unanswered;
    bool is_transaction;
    fk_time sent_at;
    size_t replies_due; /* the PTTLs' too */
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
    frame_end_command(&reply, 0, frame.count - 1); /* a reply's array is framed alike */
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

/* Any argument is taken for a key, which is simpler than knowing where each command has them. */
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

/* MGET also gives null for a key of another type, and a key may expire between the two replies. */
static void add(const struct round *round, const struct fill *fill, fk_bytes key, fk_bytes value)
{
    bool is_string = value.len > 0 && value.ptr[0] == '$';
    bool exists = is_string && value.ptr[1] != '-';
    fk_time life = fill->ttl < 0 ? SHELF_LIFE : FK_MS(MIN(fill->ttl, SHELF_LIFE / FK_MS(1)) - 1);

    if (!is_string || fill->ttl == TTL_UNKNOWN || exists == (fill->ttl == TTL_NO_KEY))
        return;
    store_add(round->tracker->store, &round->tracker->source, key, fill->stamp, value,
              round->sent_at + life);
}

static void add_values(struct round *round, fk_bytes keys, fk_bytes values)
{
    if (values.len && values.ptr[0] == '*')
        fk_resp_next(&values);
    while (keys.len && round->fills_done < round->fill_count) {
        fk_bytes key = frame_next(&keys);
        fk_bytes value = fk_resp_next_value(&values);

        if (key.ptr == round->fills[round->fills_done].key)
            add(round, &round->fills[round->fills_done++], key, value);
    }
}

static bool covers_any(const struct store *store, fk_bytes keys)
{
    while (keys.len)
        if (store_covers(store, frame_next(&keys)))
            return true;
    return false;
}

static void settle_next(struct round *round, fk_bytes reply)
{
    struct frame frame = frame_open(fk_resp_next_value(&round->unanswered));
    enum caching caching = caching_of(round->tracker, &frame);

    if (is_read(caching) && covers_any(round->tracker->store, frame.args))
        fk_counter_add(&gateway_metrics[METRIC_CACHE_MISSES], 1);
    if (is_read(caching))
        add_values(round, frame.args, reply);
    else
        invalidate(round->tracker->store, caching, frame.args);
}

static void count_reply(struct round *round)
{
    if (--round->replies_due > 0)
        return;
    fk_drop(&round->commands);
    fk_free(round);
}

static void on_reply(void *arg, int err, fk_bytes reply)
{
    struct round *round = arg;

    /* A transaction's commands have run only when EXEC is answered. */
    if (!round->is_transaction)
        settle_next(round, reply);
    while (round->replies_due == 1 && round->unanswered.len)
        settle_next(round, FK_LIT(""));
    round->done(round->arg, err, reply);
    count_reply(round);
}

static void on_ttl(void *arg, int err, fk_bytes reply)
{
    struct round *round = arg;
    fk_resp_item item = fk_resp_next(&reply);

    round->fills[round->ttls_known++].ttl =
        !err && item.kind == FK_RESP_INTEGER ? item.number : TTL_UNKNOWN;
    count_reply(round);
}

/* Appends a PTTL for each key to cache, and notes it in `fills`. Returns how many. */
static size_t plan_fills(struct tracker *tracker, fk_bytes commands, struct fill fills[MAX_FILLS],
                         fk_buf *questions)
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
            fk_resp_put_command(questions, (fk_bytes[]){ FK_LIT("PTTL"), key }, 2);
        }
    }
    return count;
}

/* Takes over the commands, which are kept, unless it returns NULL. */
static struct round *begin_round(struct tracker *tracker, fk_bytes commands)
{
    struct backend *backend = tracker->backend;
    bool is_transaction = fk_equal_nocase(frame_open(commands).name, FK_LIT("multi"));
    bool may_fill = tracker->tracking && !is_transaction && !backend->cluster;
    struct fill fills[MAX_FILLS];
    fk_buf questions = { 0 };
    size_t count = may_fill ? plan_fills(tracker, commands, fills, &questions) : 0;
    struct round *round = fk_alloc(sizeof *round + count * sizeof *fills);

    if (round) {
        *round = (struct round){ .tracker = tracker,
                                 .commands = commands,
                                 .unanswered = commands,
                                 .is_transaction = is_transaction,
                                 .sent_at = fk_loop_now(backend->loop) };
        memcpy(round->fills, fills, count * sizeof *fills);
        if (count && !questions.failed &&
            backend_send(backend, on_ttl, round, fk_buf_bytes(&questions), count) == 0)
            round->fill_count = round->replies_due = count;
    }
    fk_buf_clear(&questions);
    return round;
}

int cache_send(struct tracker *tracker, fk_redis_frame_fn *done, void *arg, fk_bytes commands,
               size_t count)
{
    fk_bytes kept;
    struct round *round = fk_keep(&kept, commands) == 0 ? begin_round(tracker, kept) : NULL;

    if (!round) {
        fk_drop(&kept);
        return -ENOMEM;
    }
    round->done = done;
    round->arg = arg;

    int err = backend_send(tracker->backend, on_reply, round, kept, count);
    round->replies_due += err ? 1 : count;
    if (err)
        count_reply(round);
    return err;
}
