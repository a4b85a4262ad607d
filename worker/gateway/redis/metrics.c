/* The names and help texts of the gateway's metrics. */
#include "worker/gateway/redis/metrics.h"

static const uint64_t bounds[] = {
    50,    100,   250,    500,    1000,   2500,    5000,    10000,
    25000, 50000, 100000, 250000, 500000, 1000000, 2500000, 10000000
};

fk_metric gateway_metrics[METRIC_COUNT] = {
    [METRIC_DURATION] = { .name = "fyke_gateway_request_duration_seconds",
                          .help = "From a whole request to its whole answer, but for streams and "
                                  "blocking commands.",
                          .kind = FK_HISTOGRAM,
                          .decimals = 6,
                          .bounds = bounds,
                          .bound_count = sizeof bounds / sizeof *bounds },
    [METRIC_STREAMS] = { .name = "fyke_gateway_streams",
                         .help = "Open subscription streams.",
                         .kind = FK_GAUGE },
    [METRIC_BLOCKING] = { .name = "fyke_gateway_blocking_commands",
                          .help = "Commands that are blocking.",
                          .kind = FK_GAUGE },
    [METRIC_CACHE_HITS] = { .name = "fyke_gateway_cache_hits_total",
                            .help = "Reads that the cache answered." },
    [METRIC_CACHE_MISSES] = { .name = "fyke_gateway_cache_misses_total",
                              .help = "Reads of keys under --cache that went to Redis." },
};
