/*
 * The flags in Redis's reply to COMMAND differ between versions, and say little about scripts,
 * caching or routing on a cluster. The lists here supply the rest. They are searched only while a
 * command table is built.
 */
#include "worker/gateway/redis/command.h"

#include <ctype.h>

/* Redis 6 has no flag for blocking, and Redis 7.0 does not give it to WAIT. */
static const char *const blocking[] = { "wait",       "waitaof",    "blpop",    "brpop",
                                        "brpoplpush", "blmove",     "bzpopmin", "bzpopmax",
                                        "xread",      "xreadgroup", NULL };

static const char *const stateless[] = { "ping", "echo", "time", NULL };

/* The flag "readonly" is not enough, since modules give it to commands that write. */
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

/* Redis 6 and most modules list no subcommands, but these must be told from their siblings. */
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

static const char *const whole_keyspace[] = {
    "scan", "keys", "dbsize", "flushdb", "flushall", NULL
};

/* Commands without keys, which any node of a cluster can answer. */
static const char *const keyless[] = { "ping",           "echo",
                                       "time",           "publish",
                                       "command",        "lolwut",
                                       "function|list",  "function|dump",
                                       "cluster|info",   "cluster|keyslot",
                                       "cluster|shards", "cluster|nodes",
                                       "cluster|slots",  NULL };

static const struct {
    const char *name;
    enum routing routing;
    enum merge merge;
} fan_outs[] = {
    { "mget", ROUTING_EACH_KEY, MERGE_JOIN },
    { "del", ROUTING_EACH_KEY, MERGE_SUM },
    { "unlink", ROUTING_EACH_KEY, MERGE_SUM },
    { "exists", ROUTING_EACH_KEY, MERGE_SUM },
    { "touch", ROUTING_EACH_KEY, MERGE_SUM },
    { "scan", ROUTING_SCAN, MERGE_SAME },
    { "dbsize", ROUTING_EACH_MASTER, MERGE_SUM },
    { "keys", ROUTING_EACH_MASTER, MERGE_JOIN },
    { "randomkey", ROUTING_EACH_MASTER, MERGE_RANDOM },
    { "flushdb", ROUTING_EACH_MASTER, MERGE_SAME },
    { "flushall", ROUTING_EACH_MASTER, MERGE_SAME },
    { "script|load", ROUTING_EACH_MASTER, MERGE_SAME },
    { "script|flush", ROUTING_EACH_MASTER, MERGE_SAME },
    { "script|exists", ROUTING_EACH_MASTER, MERGE_AND },
    { "script|kill", ROUTING_EACH_MASTER, MERGE_SAME },
    { "function|load", ROUTING_EACH_MASTER, MERGE_SAME },
    { "function|delete", ROUTING_EACH_MASTER, MERGE_SAME },
    { "function|flush", ROUTING_EACH_MASTER, MERGE_SAME },
    { "function|restore", ROUTING_EACH_MASTER, MERGE_SAME },
    { "function|kill", ROUTING_EACH_MASTER, MERGE_SAME },
};

/* Redis 6 flags these as "movablekeys", without saying where the keys are. */
static const struct {
    const char *name;
    struct key_spec key;
} movable_keys[] = {
    { "eval", { 2, "", 1 } },         { "evalsha", { 2, "", 1 } },
    { "memory|usage", { 2, "", 0 } }, { "zunion", { 1, "", 1 } },
    { "zinter", { 1, "", 1 } },       { "zdiff", { 1, "", 1 } },
    { "zunionstore", { 1, "", 0 } },  { "zinterstore", { 1, "", 0 } },
    { "xread", { 1, "streams", 0 } }, { "xreadgroup", { 4, "streams", 0 } },
};

static int canonical(char c)
{
    return c == ' ' ? '|' : tolower((unsigned char)c);
}

bool command_matches(const char *pattern, const char *name)
{
    for (; *pattern; pattern++, name++)
        if (canonical(*pattern) != canonical(*name))
            return false;
    return *name == '\0' || canonical(*name) == '|';
}

bool command_matches_any(const char *const *patterns, const char *name)
{
    while (*patterns && !command_matches(*patterns, name))
        patterns++;
    return *patterns != NULL;
}

static void add_routing(struct command *command)
{
    const char *name = command->name;

    for (size_t i = 0; i < sizeof movable_keys / sizeof *movable_keys; i++)
        if (!command->key.start && strcmp(name, movable_keys[i].name) == 0)
            command->key = movable_keys[i].key;
    if (command->key.start)
        command->routing = ROUTING_FIRST_KEY;
    else
        command->routing = command_matches_any(keyless, name) ? ROUTING_ANY_NODE : ROUTING_REFUSED;
    for (size_t i = 0; i < sizeof fan_outs / sizeof *fan_outs; i++) {
        if (strcmp(name, fan_outs[i].name) == 0) {
            command->routing = fan_outs[i].routing;
            command->merge = fan_outs[i].merge;
        }
    }
}

static enum caching caching_of(const struct command *command)
{
    if (strcmp(command->name, "get") == 0)
        return CACHING_GET;
    if (strcmp(command->name, "mget") == 0)
        return CACHING_MGET;
    if (command->has_readonly_flag)
        return CACHING_NONE;
    if (command->runs_code || command->has_admin_flag)
        return CACHING_WRITES_ANY;
    if (command->has_write_flag)
        return command->key.start ? CACHING_WRITES_NAMED : CACHING_WRITES_ANY;
    return CACHING_NONE;
}

void command_add_facts(struct command *command)
{
    const char *name = command->name;

    command->may_block |= command_matches_any(blocking, name);
    command->only_reads = command_matches_any(stateless, name) ||
                          (command->has_readonly_flag && !command->has_admin_flag &&
                           !command->in_admin_category && command_matches_any(reads, name));
    command->runs_code = command_matches_any(code_runners, name);
    command->covers_all_keys = command_matches_any(whole_keyspace, name);
    command->publishes = command_matches_any(publishers, name);
    command->caching = caching_of(command);
    add_routing(command);
    for (size_t i = 0; i < sizeof script_uses / sizeof *script_uses; i++)
        if (strcmp(name, script_uses[i].name) == 0)
            command->script = script_uses[i].use;
    command->scope = command->script == SCRIPT_NONE ? SCOPE_OWN_KEYS : SCOPE_SCRIPT;
    for (size_t i = 0; i < sizeof scopes / sizeof *scopes; i++)
        if (strcmp(name, scopes[i].name) == 0)
            command->scope = scopes[i].scope;
}

bool command_normalize_name(char name[COMMAND_NAME_SIZE], const char *text)
{
    size_t len = strlen(text);

    if (len >= COMMAND_NAME_SIZE)
        return false;
    for (size_t i = 0; i <= len; i++)
        name[i] = (char)canonical(text[i]);
    return true;
}

bool command_next_subcommand(const char *parent, fk_option_list named, size_t *cursor,
                             char name[COMMAND_NAME_SIZE])
{
    const size_t known = sizeof subcommands / sizeof *subcommands - 1;

    while (*cursor < known + named.count) {
        size_t index = (*cursor)++;
        const char *pattern = index < known ? subcommands[index] : named.items[index - known];
        if (command_matches(parent, pattern) && pattern[strlen(parent)] &&
            command_normalize_name(name, pattern))
            return true;
    }
    return false;
}
