/* Log lines, each in one write, so that those of different processes never interleave. */
#include <fyke/log.h>

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#define LIBBSD_NETBSD_VIS
#include <bsd/vis.h>

enum { MAX_PREFIX = 64, MAX_MESSAGE = 1000, MAX_ESCAPE = 4 };

static fk_log_level threshold = FK_LOG_INFO;

void fk_log_set_level(fk_log_level level)
{
    threshold = level;
}

bool fk_log_is_enabled(fk_log_level level)
{
    return level <= threshold;
}

static size_t put_prefix(char *line, fk_log_level level)
{
    static const char *const names[] = { "error", "warn", "info", "debug" };
    struct timespec now;
    struct tm utc;

    clock_gettime(CLOCK_REALTIME, &now);
    size_t len = strftime(line, MAX_PREFIX, "%FT%T", gmtime_r(&now.tv_sec, &utc));
    return len + (size_t)snprintf(line + len, MAX_PREFIX - len, ".%03ldZ %-5s [%d] ",
                                  now.tv_nsec / 1000000, names[level], getpid());
}

void fk_log(fk_log_level level, const char *format, ...)
{
    if (!fk_log_is_enabled(level))
        return;

    int saved_errno = errno;
    char message[MAX_MESSAGE + 1];
    char line[MAX_PREFIX + MAX_ESCAPE * MAX_MESSAGE + 1];
    va_list args;

    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);

    size_t len = put_prefix(line, level);
    len += (size_t)strvis(line + len, message, VIS_NL | VIS_TAB | VIS_CSTYLE | VIS_OCTAL);
    line[len++] = '\n';
    while (write(STDERR_FILENO, line, len) < 0 && errno == EINTR)
        continue;
    errno = saved_errno;
}
