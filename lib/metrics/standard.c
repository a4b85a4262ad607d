/* Their names and meanings. */
#include "lib/metrics/standard.h"

static const uint64_t lag_bounds[] = { 2000,   5000,   10000,   25000,  50000,
                                       100000, 250000, 1000000, 5000000 };

fk_metric fk__standard[FK__STANDARD_METRICS] = {
    [FK__CONNECTIONS] = { "fyke_connections", "Open client connections.", FK_GAUGE },
    [FK__ACCEPTED] = { "fyke_connections_accepted_total", "New client connections.", FK_COUNTER },
    [FK__MIGRATIONS] = { "fyke_migrations_total", "Connections that moved to another worker.",
                         FK_COUNTER },
    [FK__RECEIVED_BYTES] = { "fyke_received_bytes_total", "Bytes read from clients.", FK_COUNTER },
    [FK__SENT_BYTES] = { "fyke_sent_bytes_total", "Bytes sent to clients.", FK_COUNTER },
    [FK__LOOP_LAG] = { "fyke_loop_lag_seconds", "How late the workers' quarter-second timers ran.",
                       FK_HISTOGRAM, .decimals = 6, .bounds = lag_bounds,
                       .bound_count = sizeof lag_bounds / sizeof *lag_bounds },
    [FK__CPU_TIME] = { "fyke_cpu_seconds_total", "CPU time that workers have used.", FK_COUNTER,
                       .decimals = 6 },
    [FK__POOL_USED] = { "fyke_pool_used_bytes", "Memory of the pools that buffers hold.",
                        FK_GAUGE },
    [FK__POOL_COMMITTED] = { "fyke_pool_committed_bytes",
                             "Memory that the pools have taken from the system.", FK_GAUGE },
    [FK__POOL_BUDGET] = { "fyke_pool_budget_bytes", "The most that the pools may take.", FK_GAUGE },
    [FK__WORKERS] = { "fyke_workers", "Workers that are serving, and not draining.", FK_GAUGE },
    [FK__RESTARTS] = { "fyke_worker_restarts_total", "Workers that died without being told to go.",
                       FK_COUNTER },
    [FK__RELOADS_DONE] = { "fyke_reloads_total", "Reloads, by how they ended.", FK_COUNTER,
                           .label = "result", .value = "finished" },
    [FK__RELOADS_FAILED] = { "fyke_reloads_total", .label = "result", .value = "failed" },
};
