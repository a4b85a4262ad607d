#include "worker/gateway/redis/metrics.h"

#include <stdio.h>

/* All that the gateway and the HTTP codec send, the usual ones first. */
static const int codes[] = { 200, 400, 401, 403, 503, 504, 204, 405, 408,
                             413, 414, 415, 417, 431, 500, 501, 505 };
enum { CODES = sizeof codes / sizeof *codes };

static const uint64_t bounds[] = {
    50,    100,   250,    500,    1000,   2500,    5000,    10000,
    25000, 50000, 100000, 250000, 500000, 1000000, 2500000, 10000000
};

static fk_metric responses[CODES];

fk_metric gateway_metrics[METRIC_COUNT] = {
    [METRIC_DURATION] = { .name = "fyke_gateway_request_duration_seconds",
                          .help = "From a whole request to its whole answer, but for streams and "
                                  "blocking "
                                  "commands.",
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

int metrics_register(void)
{
    static char texts[CODES][sizeof "-2147483648"];

    for (size_t i = 0; i < CODES; i++) {
        snprintf(texts[i], sizeof texts[i], "%d", codes[i]);
        responses[i] = (fk_metric){ .name = "fyke_gateway_requests_total",
                                    .help = "Requests that were answered, by HTTP status.",
                                    .label = "code",
                                    .value = texts[i] };
    }
    int err = fk_metrics_register(responses, CODES);
    return err ? err : fk_metrics_register(gateway_metrics, METRIC_COUNT);
}

void metrics_count_response(int status)
{
    for (size_t i = 0; i < CODES; i++) {
        if (codes[i] == status) {
            fk_counter_add(&responses[i], 1);
            return;
        }
    }
}
