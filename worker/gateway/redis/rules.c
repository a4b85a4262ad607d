#include "worker/gateway/redis/rules.h"

#include <fyke/resp.h>

#include <ctype.h>

static const char *const forbidden_names[] = { "post", "host:", NULL };

static const char *const link_changers[] = {
    "select",       "multi",     "exec",       "discard",    "watch",       "unwatch",
    "auth",         "hello",     "client",     "reset",      "quit",        "readonly",
    "readwrite",    "asking",    "monitor",    "sync",       "psync",       "replconf",
    "script|debug", "subscribe", "psubscribe", "ssubscribe", "unsubscribe", "punsubscribe",
    "sunsubscribe", NULL
};

/* Each of these lists holds what the flags leave out, in Redis 6 if not in later ones. */
static const char *const administrative[] = { "acl",      "config",    "module",    "migrate",
                                              "swapdb",   "trimslots", "ft.config", "_ft.config",
                                              "ft.debug", "_ft.debug", NULL };
static const char *const blocking[] = { "wait",       "waitaof",    "blpop",    "brpop",
                                        "brpoplpush", "blmove",     "bzpopmin", "bzpopmax",
                                        "xread",      "xreadgroup", NULL };
static const char *const harmless[] = { "ping", "echo", "time", NULL };

/* They only report, though Redis files them under administration, or Redis 6 their parent. */
static const char *const reports[] = { "lastsave",      "role",
                                       "cluster|info",  "cluster|keyslot",
                                       "cluster|myid",  "cluster|nodes",
                                       "cluster|slots", NULL };

/*
 * What a read-only token may send. The flag "readonly" is not enough: modules give it to commands
 * that write, and a new version of a server may give it to another way of listing keys.
 */
/* clang-format off */
static const char *const reads[] = {
    /* Redis and Valkey */
    "arcount", "arget", "argetrange", "argrep", "arinfo", "arlastitems", "arlen", "armget",
    "arnext", "arop", "arscan", "bitcount", "bitfield_ro", "bitpos", "dbsize", "digest", "dump",
    "exists", "expiretime", "geodist", "geohash", "geopos", "georadius_ro", "georadiusbymember_ro",
    "geosearch", "get", "getbit", "getrange", "hexists", "hexpiretime", "hget", "hgetall", "hkeys",
    "hlen", "hmget", "hpexpiretime", "hpttl", "hrandfield", "hscan", "hstrlen", "httl", "hvals",
    "lcs", "lindex", "llen", "lolwut", "lpos", "lrange", "memory|usage", "mget", "object",
    "pexpiretime", "pfcount", "pttl", "scard", "sdiff", "sinter", "sintercard", "sismember",
    "smembers", "smismember", "sort_ro", "srandmember", "sscan", "stralgo", "strlen", "substr",
    "sunion", "touch", "ttl", "type", "xinfo", "xlen", "xpending", "xrange", "xread", "xrevrange",
    "zcard", "zcount", "zdiff", "zinter", "zintercard", "zlexcount", "zmscore", "zrandmember",
    "zrange", "zrangebylex", "zrangebyscore", "zrank", "zrevrange", "zrevrangebylex",
    "zrevrangebyscore", "zrevrank", "zscan", "zscore", "zunion",
    /* Vector sets */
    "vcard", "vdim", "vemb", "vgetattr", "vinfo", "vismember", "vlinks", "vrandmember", "vrange",
    "vsim",
    /* JSON */
    "json.arrindex", "json.arrlen", "json.get", "json.mget", "json.objkeys", "json.objlen",
    "json.resp", "json.strlen", "json.type",
    /* Search */
    "ft.aggregate", "ft.cursor", "ft.dictdump", "ft.explain", "ft.explaincli", "ft.hybrid",
    "ft.info", "ft.profile", "ft.search", "ft.spellcheck", "ft.sugget", "ft.suglen", "ft.syndump",
    "ft.tagvals",
    /* Time series */
    "ts.get", "ts.info", "ts.mget", "ts.mrange", "ts.mrevrange", "ts.range", "ts.revrange",
    /* Probabilistic types */
    "bf.card", "bf.exists", "bf.info", "bf.mexists", "bf.scandump", "cf.count", "cf.exists",
    "cf.info", "cf.mexists", "cf.scandump", "cms.info", "cms.query", "tdigest.byrank",
    "tdigest.byrevrank", "tdigest.cdf", "tdigest.info", "tdigest.max", "tdigest.min",
    "tdigest.quantile", "tdigest.rank", "tdigest.revrank", "tdigest.trimmed_mean", "topk.count",
    "topk.info", "topk.list", "topk.query",
    NULL
};
/* clang-format on */

/* They list keys, or can. Not even --allow gives them to a read-only token. */
static const char *const revealing[] = { "keys",    "scan",       "clusterscan", "randomkey",
                                         "eval_ro", "evalsha_ro", "fcall_ro",    NULL };

/* Redis 6 and most modules list no subcommands, and these have rules of their own. */
static const char *const subcommands[] = { "cluster|info",  "cluster|keyslot", "cluster|myid",
                                           "cluster|nodes", "cluster|slots",   "memory|usage",
                                           "script|debug",  "script|exists",   "script|flush",
                                           "script|kill",   "script|load",     NULL };

static const struct {
    const char *name;
    enum scope scope;
} scopes[] = {
    { "move", SCOPE_OTHER_DATABASE },
    { "swapdb", SCOPE_OTHER_DATABASE },
    { "copy", SCOPE_DB_OPTION },
    { "sort_ro", SCOPE_PATTERN_OPTIONS },
};

static const struct {
    const char *name;
    enum script_use use;
} script_uses[] = {
    { "eval", SCRIPT_TEXT },
    { "eval_ro", SCRIPT_TEXT },
    { "evalsha", SCRIPT_HASH },
    { "evalsha_ro", SCRIPT_HASH },
    { "script|load", SCRIPT_LOAD },
    { "script|exists", SCRIPT_EXISTS },
    { "function|load", SCRIPT_LIBRARY },
};

static const char *const code_runners[] = { "eval",  "eval_ro",  "evalsha", "evalsha_ro",
                                            "fcall", "fcall_ro", NULL };

static const char *const publishers[] = { "publish", "spublish", NULL };

static const char *const sweeping[] = { "scan", "keys", "dbsize", "flushdb", "flushall", NULL };

/* They have no key, and every node of a cluster does the same for them. */
static const char *const placeless[] = { "ping",           "echo",
                                         "time",           "publish",
                                         "command",        "lolwut",
                                         "function|list",  "function|dump",
                                         "cluster|info",   "cluster|keyslot",
                                         "cluster|shards", "cluster|nodes",
                                         "cluster|slots",  NULL };

static const struct {
    const char *name;
    enum reach reach;
    enum merge merge;
} spreads[] = {
    { "mget", REACH_EACH_KEY, MERGE_JOIN },
    { "del", REACH_EACH_KEY, MERGE_SUM },
    { "unlink", REACH_EACH_KEY, MERGE_SUM },
    { "exists", REACH_EACH_KEY, MERGE_SUM },
    { "touch", REACH_EACH_KEY, MERGE_SUM },
    { "scan", REACH_SCAN, MERGE_SAME },
    { "dbsize", REACH_EACH_MASTER, MERGE_SUM },
    { "keys", REACH_EACH_MASTER, MERGE_JOIN },
    { "randomkey", REACH_EACH_MASTER, MERGE_RANDOM },
    { "flushdb", REACH_EACH_MASTER, MERGE_SAME },
    { "flushall", REACH_EACH_MASTER, MERGE_SAME },
    { "script|load", REACH_EACH_MASTER, MERGE_SAME },
    { "script|flush", REACH_EACH_MASTER, MERGE_SAME },
    { "script|exists", REACH_EACH_MASTER, MERGE_AND },
    { "script|kill", REACH_EACH_MASTER, MERGE_ANY_SUCCESS },
    { "function|load", REACH_EACH_MASTER, MERGE_SAME },
    { "function|delete", REACH_EACH_MASTER, MERGE_SAME },
    { "function|flush", REACH_EACH_MASTER, MERGE_SAME },
    { "function|restore", REACH_EACH_MASTER, MERGE_SAME },
    { "function|kill", REACH_EACH_MASTER, MERGE_ANY_SUCCESS },
};

/* Redis 6 says of these only that their keys move. */
static const struct {
    const char *name;
    struct key_place key;
} movable_keys[] = {
    { "eval", { 2, "", 1 } },         { "evalsha", { 2, "", 1 } },
    { "memory|usage", { 2, "", 0 } }, { "zunion", { 1, "", 1 } },
    { "zinter", { 1, "", 1 } },       { "zdiff", { 1, "", 1 } },
    { "zunionstore", { 1, "", 0 } },  { "zinterstore", { 1, "", 0 } },
    { "xread", { 1, "streams", 0 } }, { "xreadgroup", { 4, "streams", 0 } },
};

static int canonical(char letter)
{
    return letter == ' ' ? '|' : tolower((unsigned char)letter);
}

/* A command's name covers its subcommands. People write one as "CONFIG GET". */
static bool covers(const char *rule, const char *name)
{
    for (; *rule; rule++, name++)
        if (canonical(*rule) != canonical(*name))
            return false;
    return *name == '\0' || canonical(*name) == '|';
}

static bool is_listed(const char *const *rules, const char *name)
{
    while (*rules && !covers(*rules, name))
        rules++;
    return *rules != NULL;
}

static bool is_allowed(fk_option_list allowed, const char *name)
{
    for (size_t i = 0; i < allowed.count; i++)
        if (covers(allowed.items[i], name))
            return true;
    return false;
}

static bool has_flag(fk_bytes flags, const char *flag)
{
    while (flags.len)
        if (fk_equal(fk_resp_next(&flags).text, fk_text(flag)))
            return true;
    return false;
}

static bool is_administrative(const char *name, struct traits traits)
{
    if (has_flag(traits.flags, "admin") || has_flag(traits.categories, "@admin"))
        return !is_listed(reports, name);
    return is_listed(administrative, name);
}

static bool is_for_readers(const char *name, struct traits traits, fk_option_list allowed)
{
    if (!has_flag(traits.flags, "readonly"))
        return is_listed(harmless, name);
    if (is_administrative(name, traits) || is_listed(revealing, name))
        return false;
    return is_listed(reads, name) || is_allowed(allowed, name);
}

static enum command_kind kind_of(const char *name, struct traits traits, fk_option_list allowed)
{
    if (is_listed(forbidden_names, name))
        return COMMAND_FORBIDDEN_NAME;
    if (is_listed(link_changers, name))
        return COMMAND_CHANGES_LINK;
    if (is_administrative(name, traits) && !is_allowed(allowed, name))
        return COMMAND_ADMINISTRATIVE;
    if (has_flag(traits.flags, "blocking") || is_listed(blocking, name))
        return COMMAND_BLOCKING;
    return COMMAND_ORDINARY;
}

static void choose_reach(struct command *command)
{
    const char *name = command->name;

    for (size_t i = 0; i < sizeof movable_keys / sizeof *movable_keys; i++)
        if (!command->key.start && strcmp(name, movable_keys[i].name) == 0)
            command->key = movable_keys[i].key;
    if (command->key.start)
        command->reach = REACH_FIRST_KEY;
    else
        command->reach = is_listed(placeless, name) ? REACH_ANY_NODE : REACH_REFUSED;
    for (size_t i = 0; i < sizeof spreads / sizeof *spreads; i++) {
        if (strcmp(name, spreads[i].name) == 0) {
            command->reach = spreads[i].reach;
            command->merge = spreads[i].merge;
        }
    }
}

static enum caching caching_of(const struct command *command, fk_bytes flags)
{
    if (strcmp(command->name, "get") == 0)
        return CACHING_GET;
    if (strcmp(command->name, "mget") == 0)
        return CACHING_MGET;
    if (has_flag(flags, "readonly"))
        return CACHING_NONE;
    if (command->runs_code || has_flag(flags, "admin"))
        return CACHING_WRITES_ANY;
    if (has_flag(flags, "write"))
        return command->key.start ? CACHING_WRITES_NAMED : CACHING_WRITES_ANY;
    return CACHING_NONE;
}

void rules_classify(struct command *command, struct traits traits, fk_option_list allowed)
{
    const char *name = command->name;

    command->kind = kind_of(name, traits, allowed);
    command->for_readers = is_for_readers(name, traits, allowed);
    command->may_be_for_readers =
        is_for_readers(name, traits, (fk_option_list){ .items = &name, .count = 1 });
    command->runs_code = is_listed(code_runners, name);
    command->covers_all_keys = is_listed(sweeping, name);
    command->publishes = is_listed(publishers, name);
    command->caching = caching_of(command, traits.flags);
    choose_reach(command);
    command->script = SCRIPT_NONE;
    for (size_t i = 0; i < sizeof script_uses / sizeof *script_uses; i++)
        if (strcmp(name, script_uses[i].name) == 0)
            command->script = script_uses[i].use;
    command->scope = command->script == SCRIPT_NONE ? SCOPE_OWN_KEYS : SCOPE_SCRIPT;
    for (size_t i = 0; i < sizeof scopes / sizeof *scopes; i++)
        if (strcmp(name, scopes[i].name) == 0)
            command->scope = scopes[i].scope;
}

bool rules_read_name(char name[COMMAND_NAME_SIZE], const char *text)
{
    size_t len = strlen(text);

    if (len >= COMMAND_NAME_SIZE)
        return false;
    for (size_t i = 0; i <= len; i++)
        name[i] = (char)canonical(text[i]);
    return true;
}

bool rules_next_subcommand(const char *parent, fk_option_list allowed, size_t *cursor,
                           char name[COMMAND_NAME_SIZE])
{
    const size_t known = sizeof subcommands / sizeof *subcommands - 1;

    while (*cursor < known + allowed.count) {
        size_t index = (*cursor)++;
        const char *rule = index < known ? subcommands[index] : allowed.items[index - known];
        if (covers(parent, rule) && rule[strlen(parent)] && rules_read_name(name, rule))
            return true;
    }
    return false;
}

bool rules_can_allow(const char *name)
{
    return !is_listed(link_changers, name) && !is_listed(forbidden_names, name);
}
