/* The shards of kv.c: the commands that they run, and how their state moves. */
#include "cache.h"

#include <fyke/migration.h>

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

bool parse_number(fk_bytes text, uint64_t max, uint64_t *out)
{
    *out = 0;
    for (size_t i = 0; i < text.len; i++) {
        unsigned digit = (unsigned)(text.ptr[i] - '0');
        if (digit > 9 || *out > (max - digit) / 10)
            return false;
        *out = *out * 10 + digit;
    }
    return text.len > 0;
}

/* The commands. */

static int answer(fk_shard *shard, const char *line)
{
    fk_shard_reply(shard, (fk_payload){ .head = fk_text(line) });
    return 0;
}

/* A large value is not copied: the caller's socket sends it from this worker's memory. */
static int retrieve(fk_shard *shard, const struct request *request, struct item *item)
{
    struct cache *cache = fk_shard_state(shard);
    char line[MAX_KEY + 64];

    cache->counters[CMD_GET]++;
    cache->counters[item ? HITS : MISSES]++;
    if (!item)
        return 0;
    if (request->op == GAT || request->op == GATS)
        item->expires = request->expires;

    fk_payload reply = { .body = item->text };
    if (request->op == GETS || request->op == GATS) { /* the cas ends the first line */
        size_t len = item->line_len - strlen("\r\n");
        size_t added = (size_t)sprintf(mempcpy(line, item->text.ptr, len), " %" PRIu64, item->cas);
        reply = (fk_payload){ fk_view(line, len + added), fk_skip(item->text, len) };
    }
    fk_shard_reply(shard, reply);
    return 0;
}

/* The old item goes even if the new one finds no memory, so that nobody reads a stale value. */
static int put(fk_shard *shard, const struct request *request, struct item *old, fk_bytes value)
{
    struct cache *cache = fk_shard_state(shard);
    struct item fields = { .expires = request->expires, .flags = request->flags };

    if (request->op >= APPEND && request->op != CAS) /* these change only the value */
        fields = *old;
    if (old)
        cache_remove(old);
    fields.hash = request->hash;
    fields.cas = ++cache->last_cas;
    return cache_add(shard, fk_view(request->key, request->key_len), value, fields) ? 0 : -ENOMEM;
}

static int update(fk_shard *shard, const struct request *request, struct item *item, fk_bytes value)
{
    struct cache *cache = fk_shard_state(shard);
    enum op op = request->op;
    bool joins = op == APPEND || op == PREPEND;

    cache->counters[CMD_SET]++;
    if (op == CAS && (!item || item->cas != request->number))
        return answer(shard, item ? "EXISTS\r\n" : "NOT_FOUND\r\n");
    if ((op == ADD && item) || ((op == REPLACE || joins) && !item) ||
        (joins && value_of(item).len + value.len > MAX_VALUE))
        return answer(shard, "NOT_STORED\r\n");

    cache->counters[TOTAL_ITEMS]++;
    answer(shard, "STORED\r\n");
    if (!joins)
        return put(shard, request, item, value);

    fk_buf joined = { 0 };
    fk_buf_reserve(&joined, value_of(item).len + value.len);
    fk_buf_put(&joined, op == APPEND ? value_of(item) : value);
    fk_buf_put(&joined, op == APPEND ? value : value_of(item));
    int err = joined.failed ? -ENOMEM : put(shard, request, item, fk_buf_bytes(&joined));
    fk_buf_clear(&joined);
    return err;
}

static int change_number(fk_shard *shard, const struct request *request, struct item *item)
{
    fk_bytes digits = value_of(item);
    char line[32];
    uint64_t number;

    while (digits.len > 0 && digits.ptr[digits.len - 1] == ' ') /* the protocol allows padding */
        digits.len--;
    if (!parse_number(digits, UINT64_MAX, &number))
        return answer(shard, "CLIENT_ERROR cannot increment or decrement non-numeric value\r\n");
    if (request->op == INCR)
        number += request->number;
    else
        number = number > request->number ? number - request->number : 0;

    size_t len = (size_t)sprintf(line, "%" PRIu64 "\r\n", number);
    answer(shard, line);
    return put(shard, request, item, fk_view(line, len - strlen("\r\n")));
}

static int run_on_key(fk_shard *shard, const struct request *request, fk_bytes value)
{
    struct item *item = cache_find(shard, fk_view(request->key, request->key_len), request->hash);

    if (request->op <= GATS)
        return retrieve(shard, request, item);
    if (request->op <= CAS)
        return update(shard, request, item, value);
    if (!item)
        return answer(shard, "NOT_FOUND\r\n");
    if (request->op == INCR || request->op == DECR)
        return change_number(shard, request, item);
    if (request->op == TOUCH) {
        item->expires = request->expires;
        return answer(shard, "TOUCHED\r\n");
    }
    cache_remove(item);
    return answer(shard, "DELETED\r\n");
}

/* The handler. */

static void store_flush(fk_shard *shard, unsigned timer)
{
    (void)timer;
    struct cache *cache = fk_shard_state(shard);

    cache->flushed_cas = cache->last_cas;
}

static int store_call(fk_shard *shard, fk_payload call)
{
    struct cache *cache = fk_shard_state(shard);
    const struct request *request = (const void *)call.head.ptr;
    fk_time delay;

    switch (request->op) {
    case FLUSH_ALL:
        delay = request->expires - fk_loop_now(fk_shard_loop(shard));
        fk_shard_set_timer(shard, 0, delay > 0 ? delay : FK_NEVER);
        if (delay <= 0)
            store_flush(shard, 0);
        return answer(shard, "OK\r\n");
    case STATS:
        fk_shard_reply(shard,
                       (fk_payload){ .head = fk_view(cache->counters, sizeof cache->counters) });
        return 0;
    case RESET_STATS:
        memset(&cache->counters[TOTAL_ITEMS], 0, (COUNTERS - TOTAL_ITEMS) * sizeof(uint64_t));
        return answer(shard, "RESET\r\n");
    default:
        return run_on_key(shard, request, call.body);
    }
}

/* Counting from the clock, a shard that was lost repeats no cas that a client may still hold. */
static void store_start(fk_shard *shard, bool lost)
{
    (void)lost;
    ((struct cache *)fk_shard_state(shard))->last_cas = (uint64_t)fk_clock_now();
}

static int store_save(fk_shard *shard, unsigned version, fk_buf *state)
{
    (void)version;
    const struct cache *cache = fk_shard_state(shard);

    fk_buf_reserve(state, sizeof *cache + cache->counters[BYTES] +
                              cache->counters[CURR_ITEMS] * 6 * sizeof(uint64_t));
    fk_save_number(state, cache->counters[CURR_ITEMS]);
    fk_save_number(state, cache->last_cas);
    for (size_t i = TOTAL_ITEMS; i < COUNTERS; i++)
        fk_save_number(state, cache->counters[i]);
    for (size_t i = 0; i < cache->slot_count; i++) {
        const struct item *item = cache->slots[i].item;
        if (!item || !is_live(fk_shard_loop(shard), item))
            continue;
        fk_save_bytes(state, key_of(item));
        fk_save_bytes(state, value_of(item));
        fk_save_number(state, item->hash);
        fk_save_number(state, (uint64_t)item->expires);
        fk_save_number(state, item->cas);
        fk_save_number(state, item->flags);
    }
    return 0;
}

/* This worker may have less memory than the old one. A cache then evicts, rather than fail. */
static int store_restore(fk_shard *shard, unsigned version, fk_bytes state)
{
    (void)version;
    struct cache *cache = fk_shard_state(shard);
    fk_saved saved = { .rest = state };

    cache_reserve(cache, fk_restore_number(&saved));
    cache->last_cas = fk_restore_number(&saved);
    for (size_t i = TOTAL_ITEMS; i < COUNTERS; i++)
        cache->counters[i] = fk_restore_number(&saved);
    while (saved.rest.len > 0 && !saved.failed) {
        fk_bytes key = fk_restore_bytes(&saved), value = fk_restore_bytes(&saved);
        struct item fields = { .hash = (uint32_t)fk_restore_number(&saved) };
        fields.expires = (fk_time)fk_restore_number(&saved);
        fields.cas = fk_restore_number(&saved);
        fields.flags = (uint32_t)fk_restore_number(&saved);
        if (!saved.failed && !cache_add(shard, key, value, fields))
            cache->counters[EVICTIONS]++;
    }
    return saved.failed ? -EPROTO : 0;
}

static void store_stop(fk_shard *shard)
{
    struct cache *cache = fk_shard_state(shard);

    for (size_t i = 0; i < cache->slot_count; i++)
        while (cache->slots[i].item)
            cache_remove(cache->slots[i].item);
    free(cache->slots);
}

const fk_shard_handler store_handler = {
    .count = SHARDS,
    .state_size = sizeof(struct cache),
    .on_start = store_start,
    .on_call = store_call,
    .on_timer = store_flush,
    .on_save = store_save,
    .on_restore = store_restore,
    .on_stop = store_stop,
};
