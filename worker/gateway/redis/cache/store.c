/*
 * An entry is an export (<fyke/export.h>) of the worker that fetched it. Other workers find its id
 * in the directory, a hash table in shared memory, and read it in place. The directory takes no
 * lock: it holds only independent words, so a worker may die between any two stores. An id in it is
 * only a hint, and the reader checks everything against the entry itself.
 *
 * Invalidation uses version stamps, and never touches an entry. Each bucket has a counter, and a
 * key's stamp is its bucket's counter plus a global one. Invalidating a key increments the first,
 * and invalidating all keys the second, so a stamp only grows. An entry records the stamp from
 * before its GET was sent, and is served only while the stamp is unchanged. That also closes the
 * race between a fill and a write: if the write is seen while the GET is in flight, the entry is
 * stale from the start. Keys that share a bucket invalidate each other, which only costs a miss.
 *
 * Stamps are right only while every write is seen. Two more checks cover the times when it is not:
 *
 *   - A worker that has lost touch with Redis misses invalidations. So its entries are served only
 *     while it holds a lease, which tracker.c renews.
 *   - A worker does not invalidate keys that it does not cache, and a reload may change which those
 *     are. So nothing is served while the settings table shows a worker with other settings.
 */
#include "worker/gateway/redis/cache/store.h"

#include <fyke/integer.h>

#include <openssl/sha.h>

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/param.h>
#include <unistd.h>

#define MAINTENANCE_INTERVAL FK_MS(250)
#define GOLDEN_RATIO 0x9e3779b97f4a7c15

/* Increment when the directory, the hash of a key or struct entry_header changes. */
enum { CACHE_LAYOUT = 1 };

enum { BUCKETS = 1 << 16, WAYS = 4 };

/* Per worker. The other half of a worker's exports is left for topics. */
enum { MAX_ENTRIES = FK_MAX_EXPORTS / 2 };

struct bucket {
    _Alignas(64) _Atomic uint64_t stamp;
    _Atomic fk_export_id ids[WAYS];
    _Atomic uint32_t tags[WAYS]; /* more bits of the hash, so that a miss rarely pins an entry */
};

struct directory {
    _Atomic uint64_t seed;
    _Atomic uint64_t global_stamp;
    _Atomic fk_time reported_start; /* the `start` option of the last worker to log an error */
    struct bucket buckets[BUCKETS];
    _Atomic fk_time leases[]; /* for each worker and Redis: until when its entries may be served */
};

/* The key and the value follow. */
struct entry_header {
    struct cache_source source;
    uint64_t stamp;
    fk_time expiry;
    size_t key_len;
};

/* The directory. */

struct location {
    struct bucket *bucket;
    uint32_t tag;
};

size_t directory_size(size_t redis_count)
{
    return sizeof(struct directory) + FK_WORKER_INDEXES * redis_count * sizeof(fk_time);
}

static uint64_t mix(uint64_t a, uint64_t b)
{
    __extension__ unsigned __int128 product = (unsigned __int128)a * b;

    return (uint64_t)product ^ (uint64_t)(product >> 64);
}

/*
 * The bucket does not depend on the source, since two URLs may lead to the same data. The hash is
 * seeded, so that a client cannot aim at the bucket of a hot key. It is not a library's hash, since
 * the old and new workers of an upgrade must compute the same one.
 */
static struct location locate(const struct store *store, fk_bytes key)
{
    struct directory *directory = store->options.directory;
    uint64_t seed = directory->seed;
    uint64_t hash = mix(seed ^ key.len, GOLDEN_RATIO);

    for (size_t at = 0; at < key.len; at += sizeof hash)
        hash = mix(hash ^ fk_load_le(key.ptr + at, MIN(sizeof hash, key.len - at)), seed);
    hash = mix(hash, GOLDEN_RATIO);
    return (struct location){ &directory->buckets[hash % BUCKETS], (uint32_t)(hash >> 32) };
}

/* Each source has a tag of its own for the key, and so a way of its own. */
static struct location locate_for(const struct store *store, const struct cache_source *source,
                                  fk_bytes key)
{
    struct location location = locate(store, key);

    location.tag ^= (uint32_t)source->url_hash[0];
    return location;
}

static uint64_t stamp_at(const struct store *store, struct location location)
{
    return store->options.directory->global_stamp + location.bucket->stamp;
}

/* Replaces the way with this tag, or else an empty way, or else any. Returns the replaced id. */
static fk_export_id insert_id(struct location location, fk_export_id id)
{
    struct bucket *bucket = location.bucket;
    size_t chosen = mix(id, GOLDEN_RATIO) % WAYS;

    for (size_t way = 0; way < WAYS; way++) {
        if (bucket->tags[way] == location.tag) {
            chosen = way;
            break;
        }
        if (bucket->ids[way] == 0)
            chosen = way;
    }
    bucket->tags[chosen] = location.tag;
    return atomic_exchange(&bucket->ids[chosen], id);
}

uint64_t store_stamp(struct store *store, fk_bytes key)
{
    return stamp_at(store, locate(store, key));
}

void store_invalidate(struct store *store, fk_bytes key)
{
    locate(store, key).bucket->stamp++;
}

void store_invalidate_all(struct store *store)
{
    store->options.directory->global_stamp++;
}

void store_lease(struct store *store, const struct cache_source *source, fk_time until)
{
    store->options.directory->leases[source->lease] = until;
}

bool store_is_first_to_report(struct store *store)
{
    fk_time start = store->options.start;

    return atomic_exchange(&store->options.directory->reported_start, start) != start;
}

/*
 * The eviction queue. It is FIFO and not LRU, since a worker cannot see which of its entries the
 * others read. A hot entry that is evicted costs Redis one GET.
 */

struct queued_entry {
    fk_export_id id;
    fk_time added;
    size_t size;
};

static size_t count_entries(const struct store *store)
{
    return fk_buf_len(&store->eviction_queue) / sizeof(struct queued_entry);
}

static struct queued_entry oldest_entry(const struct store *store)
{
    struct queued_entry entry;

    memcpy(&entry, store->eviction_queue.start, sizeof entry);
    return entry;
}

static void evict_oldest(struct store *store)
{
    struct queued_entry entry = oldest_entry(store);

    fk_withdraw(store->loop, entry.id);
    store->used -= entry.size;
    fk_buf_consume(&store->eviction_queue, sizeof entry);
}

static void evict_expired(struct store *store, fk_time now)
{
    while (count_entries(store) > 0 && now - oldest_entry(store).added >= CACHE_MAX_AGE)
        evict_oldest(store);
    if (count_entries(store) == 0)
        fk_buf_clear(&store->eviction_queue);
}

/* Makes room for an entry, and exports it. Returns its id, or 0. */
static fk_export_id export_entry(struct store *store, fk_bytes bytes)
{
    /* The pool rounds a size up by a quarter at most, and a buffer has a least size. */
    struct queued_entry entry = { .added = fk_loop_now(store->loop),
                                  .size = bytes.len / 4 * 5 + 256 };
    fk_buf *queue = &store->eviction_queue;

    while (count_entries(store) > 0 &&
           (store->used + entry.size > store->capacity || count_entries(store) == MAX_ENTRIES))
        evict_oldest(store);
    if (!fk_buf_reserve(queue, sizeof entry)) {
        fk_buf_truncate(queue, fk_buf_len(queue)); /* clears `failed` */
        return 0;
    }
    if (fk_export(store->loop, bytes, &entry.id) < 0)
        return 0;
    fk_buf_put(queue, fk_view(&entry, sizeof entry));
    store->used += entry.size;
    return entry.id;
}

/* The settings. */

bool store_covers(const struct store *store, fk_bytes key)
{
    for (size_t i = 0; i < store->prefix_count; i++)
        if (fk_starts_with(key, store->prefixes[i]))
            return true;
    return false;
}

static int compare_lengths(const void *left, const void *right)
{
    const fk_bytes *a = left, *b = right;

    return (a->len > b->len) - (a->len < b->len);
}

/* Leaves out each prefix that a shorter one covers. */
static void choose_prefixes(struct store *store, fk_option_list given)
{
    for (size_t i = 0; i < given.count; i++) {
        fk_bytes prefix = fk_text(given.items[i]);
        prefix.len -= prefix.len > 0 && prefix.ptr[prefix.len - 1] == '*';
        store->prefixes[i] = prefix;
    }
    qsort(store->prefixes, given.count, sizeof *store->prefixes, compare_lengths);
    for (size_t i = 0; i < given.count; i++)
        if (!store_covers(store, store->prefixes[i]))
            store->prefixes[store->prefix_count++] = store->prefixes[i];
}

static void digest(fk_bytes text, uint64_t out[2])
{
    unsigned char hash[SHA256_DIGEST_LENGTH];

    memcpy(out, SHA256((const unsigned char *)text.ptr, text.len, hash), 2 * sizeof *out);
}

/* A sum, so that the order of the prefixes does not matter. */
static uint64_t hash_settings(const struct store *store)
{
    uint64_t sum = (uint64_t)CACHE_LAYOUT << 32 | store->options.redis_count;
    uint64_t hash[2];

    for (size_t i = 0; i < store->prefix_count; i++) {
        digest(store->prefixes[i], hash);
        sum += hash[0];
    }
    return sum;
}

static void publish_settings(struct store *store)
{
    struct settings_table *table = store->options.settings_table;
    unsigned index = fk_worker_index(store->loop);

    table->workers[index].settings = store->settings;
    table->workers[index].pid = (uint64_t)getpid();
    table->version++;
}

/* Costs a system call for each worker that differs, to remove those that have exited. */
static void compare_settings(struct store *store)
{
    struct settings_table *table = store->options.settings_table;

    store->settings_version = table->version;
    store->settings_agree = true;
    for (size_t i = 0; i < FK_WORKER_INDEXES; i++) {
        uint64_t pid = table->workers[i].pid;

        if (pid == 0 || table->workers[i].settings == store->settings)
            continue;
        if (kill((pid_t)pid, 0) < 0 && errno == ESRCH)
            atomic_compare_exchange_strong(&table->workers[i].pid, &pid, 0);
        else
            store->settings_agree = false;
    }
}

static void run_maintenance(void *arg)
{
    struct store *store = arg;

    evict_expired(store, fk_loop_now(store->loop));
    if (store->settings_agree)
        return;
    compare_settings(store);
    /* While the settings differed, a write may have passed without raising a stamp. */
    if (store->settings_agree)
        store_invalidate_all(store);
}

int store_open(struct store *store, fk_loop *loop, const struct store_options *options,
               size_t capacity)
{
    uint64_t seed;

    *store = (struct store){
        .options = *options,
        .loop = loop,
        .capacity = capacity,
        .maintenance = { .run = run_maintenance, .arg = store },
    };
    if (options->prefixes.count == 0) {
        publish_settings(store);
        return 0;
    }

    store->prefixes = calloc(options->prefixes.count, sizeof *store->prefixes);
    if (!store->prefixes)
        return -ENOMEM;
    choose_prefixes(store, options->prefixes);
    arc4random_buf(&seed, sizeof seed);
    atomic_compare_exchange_strong(&options->directory->seed, &(uint64_t){ 0 }, seed | 1);
    store->settings = hash_settings(store);
    publish_settings(store);
    compare_settings(store);
    fk_timer_start_fixed_delay(loop, &store->maintenance, MAINTENANCE_INTERVAL,
                               MAINTENANCE_INTERVAL);
    return 0;
}

void store_close(struct store *store)
{
    fk_timer_cancel(store->loop, &store->maintenance);
    evict_expired(store, FK_NEVER);
    store->capacity = 0;
}

/* Entries. */

struct cache_source store_source(struct store *store, const char *url, size_t redis_index)
{
    struct cache_source source = {
        .lease = fk_worker_index(store->loop) * store->options.redis_count + redis_index,
    };

    digest(fk_text(url), source.url_hash);
    store_lease(store, &source, 0); /* a dead worker may have had this index */
    return source;
}

/* The value in a pinned entry, or nothing if the entry is another key's or is stale. */
static fk_bytes valid_value(const struct store *store, fk_bytes entry,
                            const struct cache_source *source, fk_bytes key, uint64_t stamp)
{
    fk_time now = fk_loop_now(store->loop);
    struct entry_header header;

    if (entry.len < sizeof header + key.len)
        return FK_LIT("");
    memcpy(&header, entry.ptr, sizeof header);
    entry = fk_skip(entry, sizeof header);

    bool is_valid =
        header.stamp == stamp && header.expiry > now && header.key_len == key.len &&
        memcmp(header.source.url_hash, source->url_hash, sizeof source->url_hash) == 0 &&
        fk_starts_with(entry, key) &&
        header.source.lease < FK_WORKER_INDEXES * store->options.redis_count &&
        store->options.directory->leases[header.source.lease] > now;
    return is_valid ? fk_skip(entry, key.len) : FK_LIT("");
}

fk_bytes store_find(struct store *store, const struct cache_source *source, fk_bytes key)
{
    if (store->settings_agree && store->settings_version != store->options.settings_table->version)
        compare_settings(store);

    struct location location = locate_for(store, source, key);
    uint64_t stamp = stamp_at(store, location);

    for (size_t way = 0; store->settings_agree && way < WAYS; way++) {
        fk_bytes entry;

        if (location.bucket->tags[way] != location.tag ||
            fk_pin(store->loop, location.bucket->ids[way], &entry) < 0)
            continue;
        fk_bytes value = valid_value(store, entry, source, key, stamp);
        if (value.len)
            return value;
        fk_drop(&entry);
    }
    return FK_LIT("");
}

void store_add(struct store *store, const struct cache_source *source, fk_bytes key, uint64_t stamp,
               fk_bytes value, fk_time expiry)
{
    struct entry_header header = { *source, stamp, expiry, key.len };
    struct location location = locate_for(store, source, key);
    size_t size = sizeof header + key.len + value.len;
    fk_buf entry = { 0 };

    if (size > store->capacity / 8 || stamp != stamp_at(store, location))
        return;
    fk_buf_reserve(&entry, size);
    fk_buf_put(&entry, fk_view(&header, sizeof header));
    fk_buf_put(&entry, key);
    fk_buf_put(&entry, value);

    fk_export_id id = entry.failed ? 0 : export_entry(store, fk_buf_bytes(&entry));
    fk_export_id replaced = id ? insert_id(location, id) : 0;

    /* Only its owner evicts an entry: withdrawing another worker's would wake every worker. */
    if (replaced && fk_export_owner(replaced) == fk_worker_index(store->loop))
        fk_withdraw(store->loop, replaced);
    fk_buf_clear(&entry);
}
