/* Passing another program's output on to the log, line by line. */
#ifndef MASTER_PROCESS_RELAY_H
#define MASTER_PROCESS_RELAY_H

#include "lib/base/log_line.h"

#include <fyke/loop.h>

/* A line that has not ended yet. */
typedef struct {
    size_t len;
    char text[FK__LOG_MAX_MESSAGE / 5 * 4]; /* the rest is for the name */
} fk__relay_line;

/* The owner sets the first two fields, and zeroes the rest. */
typedef struct {
    const char *name;
    fk_log_level (*triage)(const char **line); /* may be NULL */

    fk_loop *loop; /* NULL while it is closed */
    fk_watch watch;
    fk__relay_line line;
} fk__relay;

/* Takes the reading end of a pipe, even on failure. Returns 0 or -errno. */
int fk__relay_open(fk__relay *relay, fk_loop *loop, int fd);

/* Logs what the pipe holds, and closes it if it is open. */
void fk__relay_close(fk__relay *relay);

#endif
