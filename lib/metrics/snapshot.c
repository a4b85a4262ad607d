/*
 * Copies and sums the processes' counters while they go on counting. There is no lock: a counter is
 * one word, and a block's pid is read before and after it to notice a change of owner.
 */
#include "lib/metrics/snapshot.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

static void copy_report(fk__report *copy, const fk__report *report, fk_time now)
{
    *copy = *report;
    copy->health_problem[FK__HEALTH_PROBLEM_SIZE - 1] = '\0';
    copy->map.count = MIN(copy->map.count, FK__MAP_TILES);
    if (copy->next_tick > 0)
        copy->lag = MAX(copy->lag, now - copy->next_tick);
}

/* Adds a block to the totals. Returns whether the same process owned it throughout the read. */
static bool read_counters(const fk__counters *counters, fk__worker_snapshot *copy, uint64_t *totals)
{
    copy->pid = FK__LOAD(counters->pid);
    fk_time now = fk_clock_now();
    copy->slot = counters->slot;
    copy->generation = counters->generation;
    copy->state = MIN(FK__LOAD(counters->state), FK__WORKER_DRAINING);
    copy->uptime = now - counters->started_at;
    copy_report(&copy->report, &counters->report, now);
    for (size_t i = 0; i < FK__CELLS; i++) {
        uint64_t value = __atomic_load_n(&counters->cells[i], __ATOMIC_RELAXED);
        copy->cells[i] = value - counters->inherited[i];
        totals[i] += i < FK__GAUGE_CELLS ? 0 : value;
    }

    atomic_thread_fence(memory_order_acquire);
    bool is_held = copy->pid != 0 && copy->pid == FK__LOAD(counters->pid);
    for (size_t i = 0; is_held && i < FK__GAUGE_CELLS; i++)
        totals[i] += copy->cells[i];
    return is_held;
}

static int compare_workers(const void *left_item, const void *right_item)
{
    const fk__worker_snapshot *left = left_item, *right = right_item;
    if (left->slot != right->slot)
        return left->slot < right->slot ? -1 : 1;
    return (left->uptime < right->uptime) - (left->uptime > right->uptime);
}

/*
 * The server's health, as `reader` sees it. A serving worker uses its own report, which is the
 * freshest. A new worker may not have reached its backend yet, so like the master it uses the other
 * workers' reports: the server is healthy if any serving worker is.
 */
static const char *find_health_problem(const fk__snapshot *snapshot, pid_t reader)
{
    if (*snapshot->outage)
        return snapshot->outage;

    const char *health_problem = "no worker is serving";
    for (size_t i = 0; i < snapshot->worker_count; i++) {
        const fk__worker_snapshot *worker = &snapshot->workers[i];
        const char *own = *worker->report.health_problem ? worker->report.health_problem : NULL;
        if (worker->state != FK__WORKER_SERVING)
            continue;
        if (worker->pid == reader && worker->report.was_healthy)
            return own;
        health_problem = health_problem ? own : NULL;
    }
    return health_problem;
}

fk__snapshot *fk__snapshot_take(void)
{
    const fk__metrics_segment *segment = fk__metrics()->segment;
    uint32_t processes = fk__metrics_segment_used(segment);
    fk__snapshot *snapshot = calloc(1, sizeof *snapshot + processes * sizeof *snapshot->workers);
    if (!snapshot)
        return NULL;

    for (uint32_t i = 0; i < processes; i++) {
        fk__worker_snapshot *copy = &snapshot->workers[snapshot->worker_count];
        snapshot->worker_count +=
            read_counters(&segment->processes[i], copy, snapshot->totals) && i > 0;
    }
    qsort(snapshot->workers, snapshot->worker_count, sizeof *snapshot->workers, compare_workers);

    snapshot->pid = FK__LOAD(segment->processes[0].pid);
    memcpy(snapshot->outage, segment->processes[0].report.health_problem,
           sizeof snapshot->outage - 1);
    snapshot->generation = FK__LOAD(segment->generation);
    snapshot->uptime = fk_clock_now() - segment->started_at;
    snapshot->health_problem =
        FK__LOAD(segment->stopping)
            ? "the server is stopping"
            : find_health_problem(snapshot, FK__LOAD(fk__metrics()->counters->pid));
    return snapshot;
}
