#include "master/cli/redis_output.h"

#include <ctype.h>
#include <string.h>

/*
 * Redis logs these as warnings at each start and stop. So it does its advice on the kernel's
 * settings; a fork that does fail for lack of memory gets a warning of its own.
 */
static const char *const routine[] = {
    "oO0OoO0OoO0Oo",
    "Redis version=",
    "Configuration loaded",
    "Server initialized",
    "Done loading RDB",
    "WARNING Memory overcommit",
    "WARNING overcommit_memory",
    "WARNING you have Transparent Huge Pages",
    "WARNING: The TCP backlog",
    "WARNING: Redis does not require authentication",
    "Received SIGTERM",
    "User requested shutdown",
    "Redis is now ready to exit",
    "Valkey is now ready to exit",
};

/* "7:M 01 Jan 2026 10:00:00.000 # text", or "7:signal-handler (1767261600) text". */
static const char *after_prefix(const char *line)
{
    const char *mark = isdigit((unsigned char)*line) ? strpbrk(line, "#)") : NULL;

    return mark && mark[1] == ' ' ? mark + 2 : line;
}

fk_log_level redis_output_triage(const char **line)
{
    *line = after_prefix(*line);
    for (size_t i = 0; i < sizeof routine / sizeof *routine; i++)
        if (strncmp(*line, routine[i], strlen(routine[i])) == 0)
            return FK_LOG_DEBUG;
    return FK_LOG_WARN;
}
