/* The limit on lines of one kind. Their format tells the kind, since a peer can vary the rest. */
#ifndef LIB_BASE_LOG_REPEATS_H
#define LIB_BASE_LOG_REPEATS_H

#include "lib/base/turnstile.h"

#include <fyke/log.h>

enum { FK__LOG_BURST = 20, FK__LOG_KINDS = 32 };
#define FK__LOG_PERIOD FK_SECONDS(5)

typedef struct {
    fk_log_level level;
    uint64_t left_out;
    char sample[200]; /* the start of the first that was left out */
} fk__log_tally;

/* It starts zeroed. */
typedef struct {
    fk__turnstile turnstile;
    struct fk__log_kind {
        char format[200];
        fk_time since;
        uint64_t admitted; /* 0 in a free place */
        fk__log_tally tally;
    } kinds[FK__LOG_KINDS];
} fk__log_repeats;

/* Whether to log this line; if not, it is counted. With more kinds than places, the rest pass. */
bool fk__log_repeats_admit(fk__log_repeats *repeats, fk_time now, const char *format,
                           fk_log_level level, const char *message);

/* Ends the periods that are over, up to the first that left lines out. Returns if there was one. */
bool fk__log_repeats_collect(fk__log_repeats *repeats, fk_time now, fk__log_tally *out);

#endif
