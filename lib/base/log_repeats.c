/* Another process may have written the table, so nothing in it is trusted to be in range. */
#include "lib/base/log_repeats.h"

#include <stdio.h>
#include <string.h>

static struct fk__log_kind *find_or_begin(fk__log_repeats *repeats, fk_time now, const char *format)
{
    struct fk__log_kind *vacant = NULL;

    for (struct fk__log_kind *kind = repeats->kinds; kind < repeats->kinds + FK__LOG_KINDS; kind++)
        if (!kind->admitted)
            vacant = kind;
        else if (strncmp(kind->format, format, sizeof kind->format - 1) == 0)
            return kind;
    if (vacant) {
        *vacant = (struct fk__log_kind){ .since = now };
        snprintf(vacant->format, sizeof vacant->format, "%s", format);
    }
    return vacant;
}

bool fk__log_repeats_admit(fk__log_repeats *repeats, fk_time now, const char *format,
                           fk_log_level level, const char *message)
{
    fk_time ticket = fk__turnstile_enter(&repeats->turnstile);
    struct fk__log_kind *kind = find_or_begin(repeats, now, format);
    bool admitted = !kind || kind->admitted < FK__LOG_BURST;

    if (kind && admitted) {
        kind->admitted++;
    } else if (kind && kind->tally.left_out++ == 0) {
        kind->tally.level = level;
        snprintf(kind->tally.sample, sizeof kind->tally.sample, "%s", message);
    }
    fk__turnstile_leave(&repeats->turnstile, ticket);
    return admitted;
}

bool fk__log_repeats_collect(fk__log_repeats *repeats, fk_time now, fk__log_tally *out)
{
    fk_time ticket = fk__turnstile_enter(&repeats->turnstile);

    *out = (fk__log_tally){ 0 };
    for (size_t i = 0; i < FK__LOG_KINDS && !out->left_out; i++) {
        struct fk__log_kind *kind = &repeats->kinds[i];
        if (kind->admitted && kind->since <= now - FK__LOG_PERIOD) {
            *out = kind->tally;
            kind->admitted = 0;
        }
    }
    fk__turnstile_leave(&repeats->turnstile, ticket);

    out->level = out->level == FK_LOG_ERROR ? FK_LOG_ERROR : FK_LOG_WARN;
    out->sample[sizeof out->sample - 1] = '\0';
    return out->left_out > 0;
}
