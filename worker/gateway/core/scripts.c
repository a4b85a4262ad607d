/*
 * The pairs of hashes are kept in two places.
 *
 * A table in shared memory answers nearly every request. It is only a cache: it forgets pairs when
 * it is full, and other gateways do not see it.
 *
 * Redis's script cache holds a second copy, which lasts as long as the script and touches no key.
 * That cache can only tell whether it has a given text. So for each bit that is set in the patched
 * hash the gateway loads a marker: an empty script whose comment names the client's hash and the
 * bit. One SCRIPT EXISTS then reads all the bits back. A marker's name is derived from the token,
 * so no other token can forge one.
 */
#include "worker/gateway/core/scripts.h"

#include "worker/gateway/core/lua.h"
#include "worker/gateway/core/policy.h"

#include <openssl/crypto.h>
#include <openssl/sha.h>

#include <ctype.h>
#include <errno.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

struct script_pair {
    union script_hash for_client;
    union script_hash for_redis; /* the same, for a script that needs no patch */
};

/* The shared table. */

enum { WORDS = SCRIPT_HASH_LEN / sizeof(uint64_t), SETS = 1021, WAYS = 8 };

/* A hexadecimal digit never has its top bit set, so that bit can mark a kind of key. */
enum { TAG = 0x80, TAG_AT_OLD_SERVER = 8, TAG_AT_UNVERIFIED = 9 };

/*
 * Any worker writes a slot, with no lock, and may die halfway. The key is therefore stored XORed
 * with the value: words from two different writes give a key that nobody looks for.
 */
struct slot {
    _Atomic uint64_t mixed[WORDS];
    _Atomic uint64_t value[WORDS];
};

struct map {
    struct slot sets[SETS][WAYS];
};

struct scripts {
    struct map to_redis;
    struct map to_client;
};

size_t scripts_size(void)
{
    return sizeof(struct scripts);
}

static struct slot *set_of(struct map *map, const union script_hash *key)
{
    return map->sets[key->words[0] % SETS]; /* SETS is prime, since the words are text */
}

static bool look_up(struct map *map, const union script_hash *key, union script_hash *value)
{
    struct slot *set = set_of(map, key);

    for (struct slot *slot = set; slot < set + WAYS; slot++) {
        size_t i = 0;
        for (; i < WORDS; i++) {
            value->words[i] = slot->value[i];
            if ((slot->mixed[i] ^ value->words[i]) != key->words[i])
                break;
        }
        if (i == WORDS)
            return true;
    }
    return false;
}

static struct slot *choose_slot(struct slot *set, uint64_t first_word)
{
    for (struct slot *slot = set; slot < set + WAYS; slot++)
        if (atomic_compare_exchange_strong(&slot->value[0], &(uint64_t){ 0 }, first_word))
            return slot;
    return &set[arc4random_uniform(WAYS)];
}

static void store(struct map *map, const union script_hash *key, const union script_hash *value)
{
    if (look_up(map, key, &(union script_hash){ 0 }))
        return;

    struct slot *slot = choose_slot(set_of(map, key), value->words[0]);
    for (size_t i = 0; i < WORDS; i++) {
        slot->value[i] = value->words[i];
        slot->mixed[i] = key->words[i] ^ value->words[i];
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

/* The key of a pair that was computed from the text. The patch for Redis 6 is different. */
static union script_hash computed_key(union script_hash hash, bool predates_shebang)
{
    if (predates_shebang)
        add_tag(&hash, TAG_AT_OLD_SERVER);
    return hash;
}

/* A pair from Redis cannot be checked against the script's text, so only its token may see it. */
static union script_hash unverified_key(const struct script_view *view, union script_hash key)
{
    for (size_t i = 0; i < WORDS; i++)
        key.words[i] ^= view->secret.words[i];
    add_tag(&key, TAG_AT_UNVERIFIED);
    return key;
}

static bool find_for_redis(const struct script_view *view, const struct command *command,
                           struct script_pair *pair)
{
    union script_hash key = computed_key(pair->for_client, command->predates_shebang);

    if (look_up(&view->shared->to_redis, &key, &pair->for_redis))
        return true;
    key = unverified_key(view, key);
    return look_up(&view->shared->to_redis, &key, &pair->for_redis);
}

/* The arguments that are hashes, of an EVALSHA or a SCRIPT EXISTS. */
static fk_bytes hashes_of(const struct command *command, fk_bytes args)
{
    fk_bytes first = fk_resp_next_value(&args);

    if (command->script == SCRIPT_HASH)
        return first;
    return command->script == SCRIPT_EXISTS ? args : FK_LIT("");
}

/* Moves past the next hash that has no pair. Returns false if there is none. */
static bool next_unknown(const struct script_view *view, const struct command *command,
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

static void store_unverified(const struct script_view *view, bool predates_shebang,
                             const struct script_pair *pair)
{
    union script_hash key = unverified_key(view, computed_key(pair->for_client, predates_shebang));

    store(&view->shared->to_redis, &key, &pair->for_redis);
}

/* The markers in Redis. */

/* A final marker follows the bit markers, and shows that all of them were written. */
enum { BITS = 4 * SCRIPT_HASH_LEN, LAST_MARKER = BITS, MARKER_SIZE = 64, MAX_HASHES = 32 };

/* For each hash, SCRIPT EXISTS is given that hash and then its markers. */
enum { WORDS_PER_HASH = 1 + BITS + 1 };

struct query {
    const struct principal *principal;
    fk_redis_frame_fn *done;
    void *arg;
    bool predates_shebang;
    size_t count;
    union script_hash hashes[MAX_HASHES];
};

static union script_hash marker_name(const struct principal *principal,
                                     union script_hash for_client)
{
    const union script_hash both[] = { principal->scripts.secret, for_client };

    return scripts_hash(fk_view(both, sizeof both));
}

static fk_bytes format_marker(char text[MARKER_SIZE], const union script_hash *name, int index)
{
    int len = snprintf(text, MARKER_SIZE, "-- fyke %.*s %d", SCRIPT_HASH_LEN, name->text, index);

    return fk_view(text, (size_t)len);
}

static bool has_bit(const union script_hash *hash, int bit)
{
    return OPENSSL_hexchar2int((unsigned char)hash->text[bit / 4]) & (1 << bit % 4);
}

static void ignore_reply(void *arg, int err, fk_bytes reply)
{
    (void)arg;
    (void)err;
    (void)reply;
}

/* Sends the markers to every master, ahead of the SCRIPT LOAD. A failure costs a NOSCRIPT later. */
static void write_markers(const struct principal *principal, const struct script_pair *pair)
{
    union script_hash name = marker_name(principal, pair->for_client);
    char text[MARKER_SIZE];
    fk_buf commands = { 0 };
    size_t count = 0;
    const char *url;

    for (int index = 0; index <= LAST_MARKER; index++) {
        if (index != LAST_MARKER && !has_bit(&pair->for_redis, index))
            continue;
        fk_bytes words[] = { FK_LIT("SCRIPT"), FK_LIT("LOAD"), format_marker(text, &name, index) };
        fk_resp_put_command(&commands, words, 3);
        count++;
    }
    for (size_t i = 0; !commands.failed && (url = backend_master_url(principal->backend, i)); i++)
        backend_send_to(principal->backend, url, ignore_reply, NULL, fk_buf_bytes(&commands),
                        count);
    fk_buf_clear(&commands);
}

static bool next_exists(fk_bytes *results)
{
    return fk_resp_next(results).number == 1;
}

/* Takes the results about one hash. Returns whether Redis has the script, under either hash. */
static bool read_pair(fk_bytes *results, struct script_pair *pair)
{
    bool is_unpatched = next_exists(results);

    for (size_t i = 0; i < SCRIPT_HASH_LEN; i++) {
        int digit = 0;
        for (int bit = 0; bit < 4; bit++)
            digit |= next_exists(results) << bit;
        pair->for_redis.text[i] = "0123456789abcdef"[digit];
    }
    if (is_unpatched)
        pair->for_redis = pair->for_client;
    return next_exists(results) || is_unpatched;
}

/* If an ACL denies SCRIPT EXISTS, each hash maps to itself, so that it is not looked up again. */
static void on_exists_reply(void *arg, int err, fk_bytes reply)
{
    struct query *query = arg;
    fk_bytes results = reply;
    fk_resp_item head = fk_resp_next(&results);
    bool is_refused = !err && head.kind == FK_RESP_ERROR && reply_is_permanent_error(head.text);
    bool is_complete =
        !err && head.kind == FK_RESP_ARRAY && (size_t)head.number == query->count * WORDS_PER_HASH;

    for (size_t i = 0; i < query->count; i++) {
        struct script_pair pair = { query->hashes[i], query->hashes[i] };
        if (is_refused || (is_complete && read_pair(&results, &pair)))
            store_unverified(&query->principal->scripts, query->predates_shebang, &pair);
    }
    query->done(query->arg, err, reply);
    fk_free(query);
}

static void add_once(struct query *query, const union script_hash *hash)
{
    for (size_t i = 0; i < query->count; i++)
        if (memcmp(query->hashes[i].text, hash->text, SCRIPT_HASH_LEN) == 0)
            return;
    query->hashes[query->count++] = *hash;
}

static void add_unknown_hashes(struct query *query, fk_bytes entry)
{
    const struct principal *principal = query->principal;
    struct frame frame;
    struct error error;
    const struct command *command = policy_check_command(principal, entry, &frame, &error);
    if (!command)
        return;

    fk_bytes hashes = hashes_of(command, frame.args);
    union script_hash hash;
    while (query->count < MAX_HASHES &&
           next_unknown(&principal->scripts, command, &hashes, &hash)) {
        query->predates_shebang = command->predates_shebang;
        add_once(query, &hash);
    }
}

static void put_exists_command(const struct query *query, fk_buf *command)
{
    char text[MARKER_SIZE];

    frame_put_argument(command, FK_LIT("SCRIPT"));
    frame_put_argument(command, FK_LIT("EXISTS"));
    for (size_t i = 0; i < query->count; i++) {
        union script_hash name = marker_name(query->principal, query->hashes[i]);
        frame_put_argument(command, fk_view(query->hashes[i].text, SCRIPT_HASH_LEN));
        for (int index = 0; index <= LAST_MARKER; index++) {
            union script_hash marker = scripts_hash(format_marker(text, &name, index));
            frame_put_argument(command, fk_view(marker.text, SCRIPT_HASH_LEN));
        }
    }
    frame_end_command(command, 0, 2 + query->count * WORDS_PER_HASH);
}

int scripts_look_up(const struct principal *principal, fk_bytes entries, fk_redis_frame_fn *done,
                    void *arg)
{
    struct query *query = fk_alloc(sizeof *query);
    fk_buf command = { 0 };

    if (!query)
        return -ENOMEM;
    *query = (struct query){ .principal = principal, .done = done, .arg = arg };
    while (entries.len && query->count < MAX_HASHES)
        add_unknown_hashes(query, fk_resp_next_value(&entries));
    put_exists_command(query, &command);

    int err = command.failed ? -ENOMEM
                             : backend_send_to(principal->backend, NULL, on_exists_reply, query,
                                               fk_buf_bytes(&command), 1);
    fk_buf_clear(&command);
    if (err)
        fk_free(query);
    return err;
}

/* Requests and replies. */

bool scripts_has_unknown_hash(const struct principal *principal, const struct command *command,
                              fk_bytes args)
{
    fk_bytes hashes = hashes_of(command, args);

    return next_unknown(&principal->scripts, command, &hashes, &(union script_hash){ 0 });
}

static void patch_script(const struct principal *principal, const struct command *command,
                         fk_bytes script)
{
    struct scripts *scripts = principal->scripts.shared;
    struct script_pair pair = { .for_client = scripts_hash(script) };

    if (!lua_patch_shebang(script, command->predates_shebang))
        return;
    pair.for_redis = scripts_hash(script);

    union script_hash key = computed_key(pair.for_client, command->predates_shebang);
    store(&scripts->to_redis, &key, &pair.for_redis);
    store(&scripts->to_client, &pair.for_redis, &pair.for_client);
    if (command->script == SCRIPT_LOAD)
        write_markers(principal, &pair);
}

void scripts_rewrite(const struct principal *principal, const struct command *command,
                     fk_bytes args)
{
    struct script_pair pair;

    for (fk_bytes hashes = hashes_of(command, args); hashes.len;) {
        fk_bytes hash = frame_next(&hashes);
        if (read_hash(hash, &pair.for_client) &&
            find_for_redis(&principal->scripts, command, &pair))
            memcpy((char *)hash.ptr, pair.for_redis.text, SCRIPT_HASH_LEN);
    }

    fk_bytes text = lua_text_of(command->script, args);
    if (command->script == SCRIPT_LIBRARY)
        lua_patch_library(text);
    else if (lua_has_shebang(text))
        patch_script(principal, command, text);
}

fk_bytes scripts_restore(const struct principal *principal, fk_bytes reply,
                         char room[SCRIPT_REPLY_LEN])
{
    fk_bytes rest = reply;
    struct script_pair pair;

    if (reply.len != SCRIPT_REPLY_LEN || reply.ptr[0] != '$')
        return reply;

    fk_bytes hash = frame_next(&rest);
    if (!read_hash(hash, &pair.for_redis) ||
        !look_up(&principal->scripts.shared->to_client, &pair.for_redis, &pair.for_client))
        return reply;
    memcpy(room, reply.ptr, reply.len);
    memcpy(room + (hash.ptr - reply.ptr), pair.for_client.text, SCRIPT_HASH_LEN);
    return fk_view(room, reply.len);
}
