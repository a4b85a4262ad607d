/* What the gateway counts. No series is named for anything that a client has sent. */
#ifndef WORKER_GATEWAY_METERS_METERS_H
#define WORKER_GATEWAY_METERS_METERS_H

#include <fyke/metrics.h>

enum {
    METER_DURATION, /* in microseconds */
    METER_STREAMS,
    METER_BLOCKING,
    METER_CACHE_HITS,
    METER_CACHE_MISSES,
    METER_COUNT,
};

extern fk_metric meters[METER_COUNT];

/* Returns 0, or -errno having said why. */
int meters_register(void);

/* Fits the `on_status` of fk_http_options. */
void meters_count_response(int status);

#endif
