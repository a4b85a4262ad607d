#include "worker/gateway/redis/cache/store.h"

#include <openssl/sha.h>

#include <errno.h>
#include <stdlib.h>

#define UPKEEP_INTERVAL FK_MS(250)

/* Changes with struct entry or struct directory. */
enum { LAYOUT = 1 };

/* The start of an export. The key and the value follow. */
struct entry {
    struct source source;
    uint64_t stamp;
    fk_time expiry;
    size_t key_len;
};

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

static uint64_t hash_settings(const struct store *store)
{
    uint64_t sum = (uint64_t)LAYOUT << 32 | store->options.redis_count;
    uint64_t hash[2];

    for (size_t i = 0; i < store->prefix_count; i++) {
        digest(store->prefixes[i], hash);
        sum += hash[0];
    }
    return sum;
}

/* While the workers disagreed, some write may have gone by without raising a stamp. */
static void look_at_peers(struct store *store)
{
    bool disagreed = !store->peers.agree;

    peers_look(&store->peers);
    if (disagreed && store->peers.agree)
        store_invalidate_all(store);
}

static void keep_up(void *arg)
{
    struct store *store = arg;

    shelf_tidy(&store->shelf, fk_loop_now(store->shelf.loop));
    if (!store->peers.agree)
        look_at_peers(store);
}

int store_open(struct store *store, fk_loop *loop, const struct store_options *options,
               size_t capacity)
{
    *store = (struct store){
        .options = *options,
        .shelf = { .loop = loop, .capacity = capacity },
        .upkeep = { .run = keep_up, .arg = store },
    };
    if (options->prefixes.count == 0) {
        peers_join(&store->peers, options->peer_list, loop, 0);
        return 0;
    }

    store->prefixes = calloc(options->prefixes.count, sizeof *store->prefixes);
    if (!store->prefixes)
        return -ENOMEM;
    choose_prefixes(store, options->prefixes);
    directory_open(options->directory);
    peers_join(&store->peers, options->peer_list, loop, hash_settings(store));
    peers_look(&store->peers);
    fk_timer_start_fixed_delay(loop, &store->upkeep, UPKEEP_INTERVAL, UPKEEP_INTERVAL);
    return 0;
}

void store_close(struct store *store)
{
    fk_timer_cancel(store->shelf.loop, &store->upkeep);
    shelf_tidy(&store->shelf, FK_NEVER);
    store->shelf.capacity = 0;
}

struct source store_source(struct store *store, const char *url, size_t redis_index)
{
    struct source source = {
        .lease = fk_worker_index(store->shelf.loop) * store->options.redis_count + redis_index,
    };

    digest(fk_text(url), source.scope);
    store_lease(store, &source, 0);
    return source;
}

void store_lease(struct store *store, const struct source *source, fk_time until)
{
    store->options.directory->leases[source->lease] = until;
}

/* The same key of two sources has one stamp, but a hint for each. */
static struct place place_of(struct store *store, const struct source *source, fk_bytes key)
{
    struct place place = directory_place(store->options.directory, key);

    place.tag ^= (uint32_t)source->scope[0];
    return place;
}

/* The value in a pinned export, or nothing if that is not the key's entry or no longer good. */
static fk_bytes value_in(struct store *store, fk_bytes export, const struct entry *wanted,
                         fk_bytes key)
{
    fk_time now = fk_loop_now(store->shelf.loop);
    struct entry entry;

    if (export.len < sizeof entry + key.len)
        return FK_LIT("");
    memcpy(&entry, export.ptr, sizeof entry);
    export = fk_skip(export, sizeof entry);

    bool is_good =
        entry.stamp == wanted->stamp && entry.expiry > now && entry.key_len == key.len &&
        memcmp(entry.source.scope, wanted->source.scope, sizeof entry.source.scope) == 0 &&
        fk_starts_with(export, key) &&
        entry.source.lease < FK_WORKER_INDEXES * store->options.redis_count &&
        store->options.directory->leases[entry.source.lease] > now;
    return is_good ? fk_skip(export, key.len) : FK_LIT("");
}

fk_bytes store_find(struct store *store, const struct source *source, fk_bytes key)
{
    if (store->peers.agree && !peers_agree(&store->peers))
        look_at_peers(store);

    struct place place = place_of(store, source, key);
    struct entry wanted = { .source = *source,
                            .stamp = directory_stamp(store->options.directory, place) };

    for (size_t way = 0; store->peers.agree && way < DIRECTORY_WAYS; way++) {
        fk_bytes export;

        if (place.bucket->tags[way] != place.tag ||
            fk_pin(store->shelf.loop, place.bucket->ids[way], &export) < 0)
            continue;
        fk_bytes value = value_in(store, export, &wanted, key);
        if (value.len)
            return value;
        fk_drop(&export);
    }
    return FK_LIT("");
}

uint64_t store_stamp(struct store *store, fk_bytes key)
{
    struct directory *directory = store->options.directory;

    return directory_stamp(directory, directory_place(directory, key));
}

void store_add(struct store *store, const struct source *source, fk_bytes key, uint64_t stamp,
               fk_bytes value, fk_time expiry)
{
    fk_loop *loop = store->shelf.loop;
    struct entry entry = { *source, stamp, expiry, key.len };
    struct place place = place_of(store, source, key);
    size_t size = sizeof entry + key.len + value.len;
    fk_buf export = { 0 };

    if (size > store->shelf.capacity / 8 ||
        stamp != directory_stamp(store->options.directory, place))
        return;
    fk_buf_reserve(&export, size);
    fk_buf_put(&export, fk_view(&entry, sizeof entry));
    fk_buf_put(&export, key);
    fk_buf_put(&export, value);

    fk_export_id id = export.failed ? 0 : shelf_add(&store->shelf, fk_buf_bytes(&export));
    fk_export_id displaced = id ? directory_hint(place, id) : 0;

    /* Another worker's is left to its shelf: withdrawing it from here would wake every worker. */
    if (displaced && fk_export_owner(displaced) == fk_worker_index(loop))
        fk_withdraw(loop, displaced);
    fk_buf_clear(&export);
}

void store_invalidate(struct store *store, fk_bytes key)
{
    directory_place(store->options.directory, key).bucket->stamp++;
}

void store_invalidate_all(struct store *store)
{
    store->options.directory->flushes++;
}
