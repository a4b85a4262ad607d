/* A snapshot as text. docs/monitoring.md lists the metrics and the JSON's fields. */
#ifndef LIB_METRICS_FORMAT_H
#define LIB_METRICS_FORMAT_H

#include "lib/metrics/snapshot.h"

#include <fyke/buf.h>

/* Appends the text of /metrics, in version 0.0.4 of Prometheus's format. */
void fk__prometheus_write(fk_buf *out, const fk__snapshot *snapshot);

/* Appends the JSON of /status, as one line. */
void fk__status_write(fk_buf *out, const fk__snapshot *snapshot);

/* "starting", "serving" or "draining". */
const char *fk__worker_state_name(fk__worker_state state);

#endif
