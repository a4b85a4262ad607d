#include "worker/gateway/commands/rules.h"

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
static const char *const administrative[] = {
    "acl", "config", "module", "migrate", "swapdb", NULL
};
static const char *const blocking[] = { "wait",       "waitaof",    "blpop",    "brpop",
                                        "brpoplpush", "blmove",     "bzpopmin", "bzpopmax",
                                        "xread",      "xreadgroup", NULL };
static const char *const harmless[] = { "ping", "echo", "time", NULL };

/* They only read, but would show a reader the keys that it was not told of. */
static const char *const revealing[] = { "keys",       "scan",     "randomkey", "eval_ro",
                                         "evalsha_ro", "fcall_ro", NULL };

static const struct {
    const char *name;
    enum script_use use;
} script_uses[] = {
    { "eval", SCRIPT_TEXT },        { "eval_ro", SCRIPT_TEXT },
    { "evalsha", SCRIPT_HASH },     { "evalsha_ro", SCRIPT_HASH },
    { "script|load", SCRIPT_LOAD }, { "script|exists", SCRIPT_EXISTS },
};

static const char *const code_runners[] = { "eval",  "eval_ro",  "evalsha", "evalsha_ro",
                                            "fcall", "fcall_ro", NULL };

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
    { "eval", { 2, "", 1 } },
    { "evalsha", { 2, "", 1 } },
    { "zunion", { 1, "", 1 } },
    { "zinter", { 1, "", 1 } },
    { "zdiff", { 1, "", 1 } },
    { "zunionstore", { 1, "", 0 } },
    { "zinterstore", { 1, "", 0 } },
    { "xread", { 1, "streams", 0 } },
    { "xreadgroup", { 4, "streams", 0 } },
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

static enum command_kind kind_of(const char *name, fk_bytes flags, fk_option_list allowed)
{
    if (is_listed(forbidden_names, name))
        return COMMAND_FORBIDDEN_NAME;
    if (is_listed(link_changers, name))
        return COMMAND_CHANGES_LINK;
    if ((has_flag(flags, "admin") || is_listed(administrative, name)) && !is_allowed(allowed, name))
        return COMMAND_ADMINISTRATIVE;
    if (has_flag(flags, "blocking") || is_listed(blocking, name))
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

void rules_classify(struct command *command, fk_bytes flags, fk_option_list allowed)
{
    const char *name = command->name;

    command->kind = kind_of(name, flags, allowed);
    command->for_readers =
        (has_flag(flags, "readonly") && !is_listed(revealing, name)) || is_listed(harmless, name);
    command->runs_code = is_listed(code_runners, name);
    command->covers_all_keys = is_listed(sweeping, name);
    command->caching = caching_of(command, flags);
    choose_reach(command);
    command->script = SCRIPT_NONE;
    for (size_t i = 0; i < sizeof script_uses / sizeof *script_uses; i++)
        if (strcmp(name, script_uses[i].name) == 0)
            command->script = script_uses[i].use;
}

bool rules_can_allow(const char *name)
{
    return !is_listed(link_changers, name) && !is_listed(forbidden_names, name);
}
