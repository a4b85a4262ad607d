#include "worker/gateway/core/scope.h"

#include "worker/gateway/core/lua.h"

static const char *const database_changers[] = { "select", "flushall", "move", "swapdb", NULL };
static const char *const key_finders[] = { "scan",    "keys",     "randomkey", "dbsize",
                                           "flushdb", "flushall", NULL };

static bool is_among(fk_bytes name, const char *const *names)
{
    while (*names && !fk_equal_nocase(name, fk_text(*names)))
        names++;
    return *names != NULL;
}

static bool has_db_option(fk_bytes args)
{
    frame_next(&args); /* the source */
    frame_next(&args); /* the destination */
    while (args.len)
        if (fk_equal_nocase(frame_next_keyword(&args), FK_LIT("db")))
            return true;
    return false;
}

static bool script_leaves_database(fk_bytes text)
{
    fk_bytes name;

    while (lua_next_call(&text, &name))
        if (is_among(name, database_changers) ||
            (fk_equal_nocase(name, FK_LIT("copy")) && lua_call_has_word(&text, 2, FK_LIT("db"))))
            return true;
    return false;
}

bool scope_leaves_database(const struct command *command, const struct frame *frame)
{
    if (command->scope == SCOPE_DB_OPTION)
        return has_db_option(frame->args);
    if (command->scope == SCOPE_SCRIPT)
        return script_leaves_database(lua_text_of(command->script, frame->args));
    return command->scope == SCOPE_OTHER_DATABASE;
}

static char *move_down(char *to, const char *from, const char *end)
{
    if (to != from)
        memmove(to, from, (size_t)(end - from));
    return to + (end - from);
}

void scope_narrow_flushes(fk_buf *entries)
{
    const fk_bytes wide = FK_LIT("$8\r\nFLUSHALL\r\n");
    const fk_bytes narrow = FK_LIT("$7\r\nFLUSHDB\r\n");
    const char *unmoved = entries->start;
    char *to = entries->start;

    for (fk_bytes rest = fk_buf_bytes(entries); rest.len;) {
        fk_bytes words = fk_resp_next_value(&rest);
        if (fk_resp_next(&words).kind != FK_RESP_ARRAY || words.len < wide.len ||
            !fk_equal_nocase(fk_slice(words, 0, wide.len), wide))
            continue;
        to = mempcpy(move_down(to, unmoved, words.ptr), narrow.ptr, narrow.len);
        unmoved = words.ptr + wide.len;
    }
    if (to != unmoved)
        fk_buf_truncate(entries, (size_t)(move_down(to, unmoved, entries->end) - entries->start));
}

bool scope_follows_patterns(const struct command *command, const struct frame *frame)
{
    fk_bytes options = frame->args;

    frame_next(&options); /* the key */
    while (command->scope == SCOPE_PATTERN_OPTIONS && options.len) {
        fk_bytes option = frame_next(&options);
        if (memchr(option.ptr, '*', option.len))
            return true;
    }
    return false;
}

/* Whether the part of a key that decides its slot ends in a wildcard, or has one escaped. */
static bool is_pattern_across_slots(fk_bytes key)
{
    fk_bytes rest = key;
    fk_bytes tag;

    if (fk_split(&rest, '{', &tag) && fk_split(&rest, '}', &tag) && tag.len > 0)
        key = tag;
    for (size_t i = 1; i < key.len; i++)
        if (key.ptr[i - 1] == '\\' && key.ptr[i] && strchr("*?[]\\", key.ptr[i]))
            return true;
    return key.len > 0 && key.ptr[key.len - 1] == '*';
}

bool scope_misses_nodes(const struct command *command, const struct frame *frame)
{
    if (command->script != SCRIPT_TEXT && command->script != SCRIPT_HASH)
        return false;

    fk_bytes args = frame->args;
    fk_bytes text = frame_next(&args);
    bool has_keys = !fk_equal(frame_next(&args), FK_LIT("0"));
    fk_bytes name;

    if (has_keys && !is_pattern_across_slots(frame_next(&args)))
        return false;
    if (command->script == SCRIPT_HASH)
        return has_keys;
    while (lua_next_call(&text, &name))
        if (is_among(name, key_finders))
            return true;
    return false;
}
