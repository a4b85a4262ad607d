/* A snapshot as the JSON of /status. docs/monitoring.md lists its fields. */
#ifndef LIB_METRICS_STATUS_H
#define LIB_METRICS_STATUS_H

#include "lib/metrics/snapshot.h"

#include <fyke/buf.h>

/* Appends one line. */
void fk__status_write(fk_buf *out, const fk__snapshot *snapshot);

/* "starting", "serving" or "draining". */
const char *fk__worker_state_name(fk__worker_state state);

#endif
