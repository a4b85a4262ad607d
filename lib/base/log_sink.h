/* Standard error, written in whole lines and without waiting for its reader. */
#ifndef LIB_BASE_LOG_SINK_H
#define LIB_BASE_LOG_SINK_H

#include "lib/base/log_line.h"
#include "lib/base/turnstile.h"

/* What its writers share. It starts zeroed. */
typedef struct {
    fk__turnstile turnstile;
    _Atomic uint64_t dropped; /* lines, since that was last reported */
    _Atomic size_t rest_len;
    char rest[FK__LOG_LINE_SIZE]; /* of a line that was taken in part: it goes before any other */
} fk__log_sink;

/*
 * Puts a non-blocking description of the same pipe or terminal in the place of standard error, if
 * it can be opened again. Others who have the old one see no change. It also ignores SIGPIPE.
 */
void fk__log_sink_open(void);

/* Makes a copy of `fd`, a file, standard error. And standard output, if that was the same file. */
void fk__log_sink_replace(int fd);

/* Returns false if none of the line could be written. An empty one only sends the rest. */
bool fk__log_sink_put(fk__log_sink *sink, const char *line, size_t len);

#endif
