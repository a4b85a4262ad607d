/* What a server's processes need of the log, beyond fk_log(). */
#ifndef LIB_BASE_LOG_H
#define LIB_BASE_LOG_H

#include "lib/base/log_sink.h"

enum { FK__LOG_BURST = 20, FK__LOG_KINDS = 32 };
#define FK__LOG_PERIOD FK_SECONDS(5)

typedef struct {
    fk_log_level level;
    uint64_t count;
    char sample[200]; /* the start of the first that was left out */
} fk__log_suppressed;

/*
 * The rate limit on errors and warnings. A line's kind is its format string, since a peer can vary
 * the rest. It starts zeroed.
 */
typedef struct {
    fk__lease_lock lock;
    struct fk__log_kind {
        char format[200];
        fk_time since;
        uint64_t admitted; /* 0 in a free slot */
        fk__log_suppressed suppressed;
    } kinds[FK__LOG_KINDS];
} fk__log_repeats;

/* Whether to log this line; if not, it is counted. Kinds that find no free slot are not limited. */
bool fk__log_repeats_admit(fk__log_repeats *repeats, fk_time now, const char *format,
                           fk_log_level level, const char *message);

/*
 * Frees the kinds whose period is over. At the first with suppressed lines, fills `out` and returns
 * true.
 */
bool fk__log_repeats_collect(fk__log_repeats *repeats, fk_time now, fk__log_suppressed *out);

/* It starts zeroed. */
typedef struct {
    fk__log_sink sink;
    fk__log_repeats repeats;
} fk__log_shared;

/*
 * Shares the sink and the rate limit with the other users of this memory. Call before starting any
 * thread.
 */
void fk__log_share(fk__log_shared *memory);

/*
 * Writes the rest of a partly written line, the count of dropped lines, and the counts of repeats
 * whose period is over at `now`. FK_NEVER ends every period. One process calls it regularly.
 */
void fk__log_flush(fk_time now);

/* fk_log() without the rate limit, for important lines that no peer can make frequent. */
void fk__log_always(fk_log_level level, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

#endif
