/*
 * Decides which lines are logged: by level, and by a rate limit on repeats. It also reports how
 * many were left out or dropped. log_line.c formats a line, and log_sink.c writes it.
 */
#include "lib/base/log.h"

#include "lib/base/log_line.h"

#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static fk_log_options settings = { .level = FK_LOG_INFO };
static fk__log_sink own_sink;
static fk__log_sink *sink = &own_sink;
static fk__log_repeats *rate_limit; /* NULL until fk__log_share() */

void fk_log_set_options(fk_log_options options)
{
    settings = options;
}

void fk_log_set_level(fk_log_level level)
{
    settings.level = level;
}

bool fk_log_is_enabled(fk_log_level level)
{
    return level <= settings.level;
}

fk_log_options fk_log_get_options(void)
{
    return settings;
}

void fk__log_share(fk__log_shared *memory)
{
    sink = &memory->sink;
    sink->dropped += atomic_exchange(&own_sink.dropped, 0);
    rate_limit = &memory->repeats;
}

static bool write_line(fk__log_event event)
{
    char line[FK__LOG_LINE_SIZE];

    return fk__log_sink_put(sink, line, fk__log_line_format(line, settings.format, event));
}

static void report_dropped(void)
{
    char message[80];
    uint64_t dropped = sink->dropped ? atomic_exchange(&sink->dropped, 0) : 0;

    if (!dropped)
        return;
    snprintf(message, sizeof message, "lines dropped because the log took no more: %" PRIu64,
             dropped);
    if (!write_line((fk__log_event){ .level = FK_LOG_WARN, .message = message }))
        sink->dropped += dropped;
}

static void emit(fk__log_event event)
{
    report_dropped();
    if (!write_line(event))
        sink->dropped++;
}

static struct fk__log_kind *find_or_add_kind(fk__log_repeats *repeats, fk_time now,
                                             const char *format)
{
    struct fk__log_kind *free_slot = NULL;

    for (struct fk__log_kind *kind = repeats->kinds; kind < repeats->kinds + FK__LOG_KINDS; kind++)
        if (!kind->admitted)
            free_slot = kind;
        else if (strncmp(kind->format, format, sizeof kind->format - 1) == 0)
            return kind;
    if (free_slot) {
        *free_slot = (struct fk__log_kind){ .since = now };
        snprintf(free_slot->format, sizeof free_slot->format, "%s", format);
    }
    return free_slot;
}

bool fk__log_repeats_admit(fk__log_repeats *repeats, fk_time now, const char *format,
                           fk_log_level level, const char *message)
{
    fk_time lease = fk__lease_acquire(&repeats->lock);
    struct fk__log_kind *kind = find_or_add_kind(repeats, now, format);
    bool admitted = !kind || kind->admitted < FK__LOG_BURST;

    if (kind && admitted) {
        kind->admitted++;
    } else if (kind && kind->suppressed.count++ == 0) {
        kind->suppressed.level = level;
        snprintf(kind->suppressed.sample, sizeof kind->suppressed.sample, "%s", message);
    }
    fk__lease_release(&repeats->lock, lease);
    return admitted;
}

bool fk__log_repeats_collect(fk__log_repeats *repeats, fk_time now, fk__log_suppressed *out)
{
    fk_time lease = fk__lease_acquire(&repeats->lock);

    *out = (fk__log_suppressed){ 0 };
    for (size_t i = 0; i < FK__LOG_KINDS && !out->count; i++) {
        struct fk__log_kind *kind = &repeats->kinds[i];
        if (kind->admitted && kind->since <= now - FK__LOG_PERIOD) {
            *out = kind->suppressed;
            kind->admitted = 0;
        }
    }
    fk__lease_release(&repeats->lock, lease);

    /* A writer may have been killed midway, so the copy is not trusted. */
    out->level = out->level == FK_LOG_ERROR ? FK_LOG_ERROR : FK_LOG_WARN;
    out->sample[sizeof out->sample - 1] = '\0';
    return out->count > 0;
}

static void report_repeats(fk_time now)
{
    char message[FK__LOG_MAX_MESSAGE];
    fk__log_suppressed suppressed;

    while (rate_limit && fk__log_repeats_collect(rate_limit, now, &suppressed)) {
        snprintf(message, sizeof message, "left out %" PRIu64 " more like: %s", suppressed.count,
                 suppressed.sample);
        emit((fk__log_event){ .level = suppressed.level, .message = message });
    }
}

void fk__log_flush(fk_time now)
{
    fk__log_sink_put(sink, "", 0);
    report_dropped();
    report_repeats(now);
}

static bool is_within_limit(const char *format, fk__log_event event)
{
    if (!rate_limit || event.level > FK_LOG_WARN)
        return true;
    fk_time now = fk_clock_now();
    report_repeats(now);
    return fk__log_repeats_admit(rate_limit, now, format, event.level, event.message);
}

__attribute__((format(printf, 3, 0))) static void print(fk_log_level level, bool limited,
                                                        const char *format, va_list args)
{
    if (!fk_log_is_enabled(level))
        return;

    int saved_errno = errno;
    char message[FK__LOG_MAX_MESSAGE + 1];
    fk__log_event event = { .level = level, .message = message };

    vsnprintf(message, sizeof message, format, args);
    if (!limited || is_within_limit(format, event))
        emit(event);
    errno = saved_errno;
}

void fk_log(fk_log_level level, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    print(level, true, format, args);
    va_end(args);
}

void fk__log_always(fk_log_level level, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    print(level, false, format, args);
    va_end(args);
}

void fk_log_access(const fk_log_field *fields, size_t count)
{
    int saved_errno = errno;

    if (settings.access)
        emit((fk__log_event){ FK_LOG_INFO, "request", fields, count });
    errno = saved_errno;
}
