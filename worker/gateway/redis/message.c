/* Recognises the channels that do not belong to clients: fyke's own, and those that name keys. */
#include "worker/gateway/redis/message.h"

#include <ctype.h>

enum { MAX_DATABASE_DIGITS = 9 };

/* The subkey notifications, which also name a hash's fields, came with Redis 8.8. */
static const char *const keyspace_prefixes[] = {
    "__keyspace@",         "__keyevent@", "__subkeyspace@", "__subkeyevent@", "__subkeyspaceitem@",
    "__subkeyspaceevent@", NULL
};

/* Reads the number in "0__:expired". */
static int database_of(fk_bytes text)
{
    int number = 0;
    size_t len = 0;

    for (; len < text.len && len < MAX_DATABASE_DIGITS && isdigit((unsigned char)text.ptr[len]);
         len++)
        number = number * 10 + (text.ptr[len] - '0');
    return len > 0 && fk_starts_with(fk_skip(text, len), FK_LIT("_")) ? number : UNKNOWN_DATABASE;
}

struct channel_info channel_classify(fk_bytes name)
{
    if (!fk_starts_with(name, FK_LIT("__")))
        return (struct channel_info){ CHANNEL_ORDINARY, UNKNOWN_DATABASE };
    if (fk_starts_with(name, FK_LIT(PRIVATE_CHANNEL)))
        return (struct channel_info){ CHANNEL_PRIVATE, UNKNOWN_DATABASE };
    if (fk_equal(name, FK_LIT("__redis__:invalidate")))
        return (struct channel_info){ CHANNEL_INVALIDATIONS, UNKNOWN_DATABASE };
    for (const char *const *each = keyspace_prefixes; *each; each++)
        if (fk_starts_with(name, fk_text(*each)))
            return (struct channel_info){ CHANNEL_KEYSPACE,
                                          database_of(fk_skip(name, strlen(*each))) };
    return (struct channel_info){ CHANNEL_ORDINARY, UNKNOWN_DATABASE };
}

static bool is_glob(char c)
{
    return c == '*' || c == '?' || c == '[' || c == '\\';
}

bool channel_may_be_keyspace(fk_bytes name, bool is_pattern)
{
    size_t literal = 0;

    while (literal < name.len && !is_glob(name.ptr[literal]))
        literal++;
    if (is_pattern && literal < name.len)
        for (const char *const *each = keyspace_prefixes; *each; each++)
            if (fk_starts_with(fk_text(*each), fk_slice(name, 0, literal)))
                return true;
    return channel_classify(name).kind == CHANNEL_KEYSPACE;
}
