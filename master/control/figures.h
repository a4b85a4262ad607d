/*
 * What `status` and `top` show. As text, it is the server's condition on one line, and then a line
 * of numbers for the whole server and for each worker. New numbers go at the end of a line.
 */
#ifndef MASTER_CONTROL_FIGURES_H
#define MASTER_CONTROL_FIGURES_H

#include "lib/metrics/snapshot.h"

#include <fyke/buf.h>

/* Times are in microseconds. */
typedef enum {
    FK__FIGURE_PID,
    FK__FIGURE_SLOT,
    FK__FIGURE_STATE,
    FK__FIGURE_UPTIME,
    FK__FIGURE_CONNECTIONS,
    FK__FIGURE_ACCEPTED,
    FK__FIGURE_REQUESTS, /* FK__NOT_COUNTED, unless a counter's name ends in _requests_total */
    FK__FIGURE_RECEIVED,
    FK__FIGURE_SENT,
    FK__FIGURE_CPU,
    FK__FIGURE_LAG,
    FK__FIGURE_POOL,
    FK__FIGURE_BUDGET,
    FK__FIGURE_RESTARTS,
    FK__FIGURE_RELOADS,
    FK__FIGURE_FAILED_RELOADS,
    FK__FIGURES,
} fk__figure;

#define FK__NOT_COUNTED UINT64_MAX

typedef struct {
    uint64_t of[FK__FIGURES];
} fk__row;

typedef struct {
    char condition[256];
    size_t count;
    fk__row rows[]; /* the whole server first */
} fk__figures;

/* `activity` is what the master is doing, such as "reloading". */
void fk__figures_write(fk_buf *out, const fk__snapshot *snapshot, const char *activity);

/* Returns NULL without memory, or for a text with no row. Release them with free(). */
fk__figures *fk__figures_read(const char *text);

#endif
