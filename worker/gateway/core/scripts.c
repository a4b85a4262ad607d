#include "worker/gateway/core/scripts.h"

#include "worker/gateway/core/lua.h"
#include "worker/gateway/redis/frame.h"

#include <openssl/sha.h>

#include <ctype.h>
#include <stdatomic.h>
#include <stdlib.h>

enum { WORDS = SCRIPT_HASH_LEN / sizeof(uint64_t), SETS = 1021, WAYS = 8 };

/* No digit has its top bit set, so a key can carry this in a byte to be kept apart from others. */
enum { TAG = 0x80, TAG_AT_OLD_SERVER = 8, TAG_AT_TRUSTED = 9 };

/*
 * Any worker writes a pair, with no lock, and may die halfway. The key is therefore stored XORed
 * with the value: words from two different writes give a key that nobody looks for.
 */
struct pair {
    _Atomic uint64_t mixed[WORDS];
    _Atomic uint64_t value[WORDS];
};

struct map {
    struct pair sets[SETS][WAYS];
};

struct scripts {
    struct map to_redis;
    struct map to_client;
};

size_t scripts_size(void)
{
    return sizeof(struct scripts);
}

static struct pair *set_of(struct map *map, const union script_hash *key)
{
    return map->sets[key->words[0] % SETS]; /* SETS is prime, since the words are text */
}

static bool look_up(struct map *map, const union script_hash *key, union script_hash *value)
{
    struct pair *set = set_of(map, key);

    for (struct pair *pair = set; pair < set + WAYS; pair++) {
        size_t i = 0;
        for (; i < WORDS; i++) {
            value->words[i] = pair->value[i];
            if ((pair->mixed[i] ^ value->words[i]) != key->words[i])
                break;
        }
        if (i == WORDS)
            return true;
    }
    return false;
}

static struct pair *claim(struct pair *set, uint64_t first_word)
{
    for (struct pair *pair = set; pair < set + WAYS; pair++)
        if (atomic_compare_exchange_strong(&pair->value[0], &(uint64_t){ 0 }, first_word))
            return pair;
    return &set[arc4random_uniform(WAYS)];
}

static void store(struct map *map, const union script_hash *key, const union script_hash *value)
{
    if (look_up(map, key, &(union script_hash){ 0 }))
        return;

    struct pair *pair = claim(set_of(map, key), value->words[0]);
    for (size_t i = 0; i < WORDS; i++) {
        pair->value[i] = value->words[i];
        pair->mixed[i] = key->words[i] ^ value->words[i];
    }
}

union script_hash scripts_hash(fk_bytes text)
{
    unsigned char digest[SHA_DIGEST_LENGTH];
    union script_hash hash;

    SHA1((const unsigned char *)text.ptr, text.len, digest);
    for (size_t i = 0; i < SCRIPT_HASH_LEN; i++)
        hash.text[i] = "0123456789abcdef"[(digest[i / 2] >> (i % 2 ? 0 : 4)) & 0xf];
    return hash;
}

static bool read_hash(fk_bytes text, union script_hash *hash)
{
    if (text.len != SCRIPT_HASH_LEN)
        return false;
    for (size_t i = 0; i < SCRIPT_HASH_LEN; i++) {
        if (!isxdigit((unsigned char)text.ptr[i]))
            return false;
        hash->text[i] = (char)tolower((unsigned char)text.ptr[i]);
    }
    return true;
}

static void add_tag(union script_hash *key, size_t at)
{
    key->text[at] = (char)(key->text[at] | TAG);
}

/* A script is mended differently for Redis 6. */
static union script_hash computed_key(union script_hash hash, bool predates_shebang)
{
    if (predates_shebang)
        add_tag(&hash, TAG_AT_OLD_SERVER);
    return hash;
}

static union script_hash trusted_key(const struct script_view *view, union script_hash key)
{
    for (size_t i = 0; i < WORDS; i++)
        key.words[i] ^= view->secret.words[i];
    add_tag(&key, TAG_AT_TRUSTED);
    return key;
}

static bool find_for_redis(const struct script_view *view, const struct command *command,
                           struct script_pair *pair)
{
    union script_hash key = computed_key(pair->for_client, command->predates_shebang);

    if (look_up(&view->shared->to_redis, &key, &pair->for_redis))
        return true;
    key = trusted_key(view, key);
    return look_up(&view->shared->to_redis, &key, &pair->for_redis);
}

fk_bytes scripts_hashes_of(const struct command *command, fk_bytes args)
{
    fk_bytes first = fk_resp_next_value(&args);

    if (command->script == SCRIPT_HASH)
        return first;
    return command->script == SCRIPT_EXISTS ? args : FK_LIT("");
}

bool scripts_next_unknown(const struct script_view *view, const struct command *command,
                          fk_bytes *hashes, union script_hash *unknown)
{
    struct script_pair pair;

    while (hashes->len) {
        if (read_hash(frame_next(hashes), &pair.for_client) &&
            !find_for_redis(view, command, &pair)) {
            *unknown = pair.for_client;
            return true;
        }
    }
    return false;
}

void scripts_trust(const struct script_view *view, bool predates_shebang,
                   const struct script_pair *pair)
{
    union script_hash key = trusted_key(view, computed_key(pair->for_client, predates_shebang));

    store(&view->shared->to_redis, &key, &pair->for_redis);
}

static bool mend(struct scripts *scripts, const struct command *command, fk_bytes script,
                 struct script_pair *pair)
{
    if (!lua_has_shebang(script))
        return false;
    pair->for_client = scripts_hash(script);
    if (!lua_mend_shebang(script, command->predates_shebang))
        return false;
    pair->for_redis = scripts_hash(script);

    union script_hash key = computed_key(pair->for_client, command->predates_shebang);
    store(&scripts->to_redis, &key, &pair->for_redis);
    store(&scripts->to_client, &pair->for_redis, &pair->for_client);
    return true;
}

bool scripts_translate(const struct script_view *view, const struct command *command, fk_bytes args,
                       struct script_pair *pair)
{
    for (fk_bytes hashes = scripts_hashes_of(command, args); hashes.len;) {
        fk_bytes hash = frame_next(&hashes);
        if (read_hash(hash, &pair->for_client) && find_for_redis(view, command, pair))
            memcpy((char *)hash.ptr, pair->for_redis.text, SCRIPT_HASH_LEN);
    }

    fk_bytes text = lua_text_of(command->script, args);
    if (command->script != SCRIPT_LIBRARY)
        return mend(view->shared, command, text, pair);
    lua_mend_library(text);
    return false;
}

fk_bytes scripts_restore(const struct script_view *view, fk_bytes reply,
                         char room[SCRIPT_REPLY_LEN])
{
    fk_bytes rest = reply;
    struct script_pair pair;

    if (reply.len != SCRIPT_REPLY_LEN || reply.ptr[0] != '$')
        return reply;

    fk_bytes hash = frame_next(&rest);
    if (!read_hash(hash, &pair.for_redis) ||
        !look_up(&view->shared->to_client, &pair.for_redis, &pair.for_client))
        return reply;
    memcpy(room, reply.ptr, reply.len);
    memcpy(room + (hash.ptr - reply.ptr), pair.for_client.text, SCRIPT_HASH_LEN);
    return fk_view(room, reply.len);
}
