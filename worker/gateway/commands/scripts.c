#include "worker/gateway/commands/scripts.h"

#include "worker/gateway/protocol/frame.h"

#include <openssl/sha.h>

#include <ctype.h>
#include <stdatomic.h>
#include <stdlib.h>

enum { WORDS = SCRIPT_HASH_LEN / sizeof(uint64_t), SETS = 1021, WAYS = 8 };

union hash {
    char text[SCRIPT_HASH_LEN];
    uint64_t words[WORDS];
};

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

static struct pair *set_of(struct map *map, const union hash *key)
{
    return map->sets[key->words[0] % SETS]; /* SETS is prime, since the words are text */
}

static bool look_up(struct map *map, const union hash *key, union hash *value)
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

static void store(struct map *map, const union hash *key, const union hash *value)
{
    if (look_up(map, key, &(union hash){ 0 }))
        return;

    struct pair *pair = claim(set_of(map, key), value->words[0]);
    for (size_t i = 0; i < WORDS; i++) {
        pair->value[i] = value->words[i];
        pair->mixed[i] = key->words[i] ^ value->words[i];
    }
}

static union hash hash_of(fk_bytes script)
{
    unsigned char digest[SHA_DIGEST_LENGTH];
    union hash hash;

    SHA1((const unsigned char *)script.ptr, script.len, digest);
    for (size_t i = 0; i < SCRIPT_HASH_LEN; i++)
        hash.text[i] = "0123456789abcdef"[(digest[i / 2] >> (i % 2 ? 0 : 4)) & 0xf];
    return hash;
}

/* The flag in a shebang line, with one of the commas around it, or nothing. */
static fk_bytes find_flag(fk_bytes line)
{
    const fk_bytes flag = FK_LIT("allow-key-locking");
    bool is_shebang = line.len > 2 && line.ptr[0] == '#' && line.ptr[1] == '!';
    const char *start = is_shebang ? memmem(line.ptr, line.len, flag.ptr, flag.len) : NULL;
    if (!start || (start[-1] != '=' && start[-1] != ','))
        return FK_LIT("");

    const char *end = start + flag.len;
    bool ends_list = end == line.ptr + line.len || isspace((unsigned char)*end);
    if (ends_list)
        return start[-1] == ',' ? fk_view(start - 1, flag.len + 1) : fk_view(start, flag.len);
    return *end == ',' ? fk_view(start, flag.len + 1) : FK_LIT("");
}

/* The line is padded with spaces, so that the command's framing stays right. */
static void remove_flag(struct scripts *scripts, fk_bytes script)
{
    fk_bytes line;
    fk_bytes rest = script;

    fk_split(&rest, '\n', &line);
    fk_bytes flag = find_flag(line);
    if (flag.len == 0)
        return;

    union hash original = hash_of(script);
    char *gap = (char *)flag.ptr;
    size_t after = (size_t)(line.ptr + line.len - flag.ptr) - flag.len;
    memmove(gap, gap + flag.len, after);
    memset(gap + after, ' ', flag.len);

    union hash rewritten = hash_of(script);
    store(&scripts->to_redis, &original, &rewritten);
    store(&scripts->to_client, &rewritten, &original);
}

static void replace_hash(struct map *map, fk_bytes text)
{
    union hash key;
    union hash value;

    if (text.len != SCRIPT_HASH_LEN)
        return;
    for (size_t i = 0; i < SCRIPT_HASH_LEN; i++)
        key.text[i] = (char)tolower((unsigned char)text.ptr[i]);
    if (key.words[0] && look_up(map, &key, &value))
        memcpy((char *)text.ptr, value.text, SCRIPT_HASH_LEN);
}

void scripts_translate(struct scripts *scripts, enum script_use use, fk_bytes args)
{
    if (use == SCRIPT_LOAD || use == SCRIPT_EXISTS)
        frame_next(&args); /* the subcommand */

    if (use == SCRIPT_TEXT || use == SCRIPT_LOAD)
        remove_flag(scripts, frame_next(&args));
    else if (use == SCRIPT_HASH)
        replace_hash(&scripts->to_redis, frame_next(&args));
    else if (use == SCRIPT_EXISTS)
        while (args.len)
            replace_hash(&scripts->to_redis, frame_next(&args));
}

fk_bytes scripts_restore(struct scripts *scripts, fk_bytes reply, char room[SCRIPT_REPLY_LEN])
{
    if (reply.len != SCRIPT_REPLY_LEN || reply.ptr[0] != '$')
        return reply;

    fk_bytes copy = fk_view(memcpy(room, reply.ptr, reply.len), reply.len);
    fk_bytes cursor = copy;
    replace_hash(&scripts->to_client, frame_next(&cursor));
    return copy;
}
