#include "master/cli/allow.h"

#include "worker/gateway/redis/rules.h"

#include <fyke/spelling.h>

#include <ctype.h>
#include <stdio.h>

/* In a shorter name, two changed letters can make another real command: SAVE and MOVE. */
enum { LONG_NAME = 6 };

/* clang-format off */
static const char *const administrative[] = {
    "ACL", "BGREWRITEAOF", "BGSAVE", "CLUSTER", "COMMANDLOG", "CONFIG", "DEBUG", "FAILOVER",
    "FT.CONFIG", "_FT.CONFIG", "HOTKEYS", "LATENCY", "MIGRATE", "MODULE", "PFDEBUG", "PFSELFTEST",
    "REPLICAOF", "SAVE", "SHUTDOWN", "SLAVEOF", "SLOWLOG", "SWAPDB", "TRIMSLOTS",
    "ACL CAT", "ACL DELUSER", "ACL DRYRUN", "ACL GENPASS", "ACL GETUSER", "ACL LIST", "ACL LOAD",
    "ACL LOG", "ACL SAVE", "ACL SETUSER", "ACL USERS", "ACL WHOAMI",
    "COMMANDLOG GET", "COMMANDLOG LEN", "COMMANDLOG RESET",
    "CONFIG GET", "CONFIG RESETSTAT", "CONFIG REWRITE", "CONFIG SET",
    "LATENCY DOCTOR", "LATENCY GRAPH", "LATENCY HISTOGRAM", "LATENCY HISTORY", "LATENCY LATEST",
    "LATENCY RESET",
    "MODULE LIST", "MODULE LOAD", "MODULE LOADEX", "MODULE UNLOAD",
    "SLOWLOG GET", "SLOWLOG LEN", "SLOWLOG RESET",
};
/* clang-format on */

/* The command of which the name is a misspelling, or NULL. */
static const char *find_meant(const char *name)
{
    fk_spelling spelling = { .word = name };

    for (size_t i = 0; i < sizeof administrative / sizeof *administrative; i++)
        if (fk_spelling_offer(&spelling, administrative[i]))
            return NULL;

    size_t len = strlen(name);
    bool is_shuffled = strlen(spelling.nearest) == len && strspn(spelling.nearest, name) == len;
    if (len < LONG_NAME && spelling.distance > 1 && !is_shuffled)
        return NULL;
    return fk_spelling_is_close(&spelling) ? spelling.nearest : NULL;
}

static bool has_one_or_two_words(const char *name)
{
    const char *space = strchr(name, ' ');

    return !space || (space != name && space[1] && !strchr(space + 1, ' '));
}

const char *allow_check(const char *text)
{
    static char expected[2 * COMMAND_NAME_SIZE];
    const char *shape = "one command, with at most a subcommand, such as 'CONFIG GET'";
    char name[COMMAND_NAME_SIZE];
    size_t len = strlen(text);

    if (len == 0 || len >= sizeof name || strpbrk(text, ",*@'\"\t"))
        return shape;
    for (size_t i = 0; i <= len; i++)
        name[i] = (char)(text[i] == '|' ? ' ' : toupper((unsigned char)text[i]));
    if (!has_one_or_two_words(name))
        return shape;
    if (!rules_can_allow(name))
        return "a command that leaves the shared link as it is";

    const char *meant = find_meant(name);
    name[strcspn(name, " ")] = '\0';
    meant = meant ? meant : find_meant(name);
    if (!meant)
        return NULL;
    snprintf(expected, sizeof expected, "a Redis command (the nearest is '%s')", meant);
    return expected;
}
