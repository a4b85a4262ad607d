/* Standard error, written in whole lines and without waiting for its reader. */
#ifndef LIB_BASE_LOG_SINK_H
#define LIB_BASE_LOG_SINK_H

#include "lib/base/lease_lock.h"
#include "lib/base/log_line.h"

/* Shared by all who write the log. It starts zeroed. */
typedef struct {
    fk__lease_lock lock;
    _Atomic uint64_t dropped; /* lines, since that was last reported */
    _Atomic size_t rest_len;
    char rest[FK__LOG_LINE_SIZE]; /* of a partly written line; it is sent first */
} fk__log_sink;

/*
 * If standard error is a pipe or a terminal, reopens it as non-blocking. Other programs that share
 * it see no change. It also ignores SIGPIPE.
 */
void fk__log_sink_open(void);

/* Redirects standard error to `fd`, a file. Standard output follows, if it was the same file. */
void fk__log_sink_replace(int fd);

/*
 * Returns false if none of the line could be written. An empty line only finishes a partly written
 * line.
 */
bool fk__log_sink_put(fk__log_sink *sink, const char *line, size_t len);

#endif
