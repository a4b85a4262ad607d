/* This program's metrics, and where this process counts them. */
#ifndef LIB_METRICS_REGISTRY_H
#define LIB_METRICS_REGISTRY_H

#include "shm/metrics_segment.h"

#include <fyke/metrics.h>

typedef struct {
    fk_metric *first; /* the series of one name are together */
    const char *name, *version;
    fk__metrics_segment *segment; /* NULL until the series have cells */
    fk__counters *counters;
} fk__registry;

const fk__registry *fk__metrics(void);

// NOLINTBEGIN(bugprone-macro-parentheses): it declares `metric`
#define FK__EACH_METRIC(metric)                                                                    \
    for (fk_metric *metric = fk__metrics()->first; metric; metric = metric->next_)
// NOLINTEND(bugprone-macro-parentheses)

/* In the master: gives every series its cells. Returns 0, or logs why not and returns -ENOSPC. */
int fk__metrics_assign_cells(fk__metrics_segment *segment, const char *name, const char *version);

/* Makes this process count in these counters. */
void fk__metrics_use_counters(fk__counters *counters);

#endif
