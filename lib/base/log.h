/* What a server's processes need of the log, beyond fk_log(). */
#ifndef LIB_BASE_LOG_H
#define LIB_BASE_LOG_H

#include "lib/base/log_repeats.h"
#include "lib/base/log_sink.h"

/* It starts zeroed. */
typedef struct {
    fk__log_sink sink;
    fk__log_repeats repeats;
} fk__log_shared;

/* Logs as one with all who share this memory, and limits repeats. Before threads. */
void fk__log_share(fk__log_shared *memory);

/*
 * Writes what is owed: the rest of a line, the count of dropped lines, and those of repeats whose
 * period is over by `now`, which FK_NEVER makes all. One of the processes calls it now and then.
 */
void fk__log_catch_up(fk_time now);

/* fk_log() for a line that somebody waits for, and that no peer can make frequent: no limit. */
void fk__log_always(fk_log_level level, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

#endif
