/* A snapshot in Prometheus's text format, version 0.0.4. */
#ifndef LIB_METRICS_PROMETHEUS_H
#define LIB_METRICS_PROMETHEUS_H

#include "lib/metrics/snapshot.h"

#include <fyke/buf.h>

void fk__prometheus_write(fk_buf *out, const fk__snapshot *snapshot);

#endif
