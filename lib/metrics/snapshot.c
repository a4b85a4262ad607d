/* Reading the sheets while their owners write. */
#include "lib/metrics/snapshot.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

static void copy_report(fk__report *copy, const fk__report *report, fk_time now)
{
    *copy = *report;
    copy->ailment[FK__AILMENT_SIZE - 1] = '\0';
    copy->map.count = MIN(copy->map.count, FK__MAP_TILES);
    if (copy->next_tick > 0)
        copy->lag = MAX(copy->lag, now - copy->next_tick);
}

/* Adds it to the totals. Returns whether one process had it for all that time. */
static bool read_sheet(const fk__sheet *sheet, fk__worker_snapshot *copy, uint64_t *totals)
{
    copy->pid = FK__LOAD(sheet->pid);
    fk_time now = fk_clock_now();
    copy->seat = sheet->seat;
    copy->generation = sheet->generation;
    copy->state = MIN(FK__LOAD(sheet->state), FK__SHEET_DRAINING);
    copy->uptime = now - sheet->started_at;
    copy_report(&copy->report, &sheet->report, now);
    for (size_t i = 0; i < FK__CELLS; i++) {
        uint64_t value = __atomic_load_n(&sheet->cells[i], __ATOMIC_RELAXED);
        copy->cells[i] = value - sheet->inherited[i];
        totals[i] += i < FK__GAUGE_CELLS ? 0 : value;
    }

    atomic_thread_fence(memory_order_acquire);
    bool is_held = copy->pid != 0 && copy->pid == FK__LOAD(sheet->pid);
    for (size_t i = 0; is_held && i < FK__GAUGE_CELLS; i++)
        totals[i] += copy->cells[i];
    return is_held;
}

static int compare_workers(const void *left_item, const void *right_item)
{
    const fk__worker_snapshot *left = left_item, *right = right_item;
    if (left->seat != right->seat)
        return left->seat < right->seat ? -1 : 1;
    return (left->uptime < right->uptime) - (left->uptime > right->uptime);
}

/*
 * A worker trusts its own report, which is the freshest. But one that has just started may not have
 * reached its backend yet, so it goes by the others, as the master does.
 */
static const char *diagnose(const fk__snapshot *snapshot, pid_t reader)
{
    if (*snapshot->outage)
        return snapshot->outage;

    const char *ailment = "no worker is serving";
    for (size_t i = 0; i < snapshot->worker_count; i++) {
        const fk__worker_snapshot *worker = &snapshot->workers[i];
        const char *own = *worker->report.ailment ? worker->report.ailment : NULL;
        if (worker->state != FK__SHEET_SERVING)
            continue;
        if (worker->pid == reader && worker->report.was_healthy)
            return own;
        ailment = ailment ? own : NULL;
    }
    return ailment;
}

fk__snapshot *fk__snapshot_take(void)
{
    const fk__census *census = fk__metrics()->census;
    uint32_t sheets = fk__census_sheets(census);
    fk__snapshot *snapshot = calloc(1, sizeof *snapshot + sheets * sizeof *snapshot->workers);
    if (!snapshot)
        return NULL;

    for (uint32_t i = 0; i < sheets; i++) {
        fk__worker_snapshot *copy = &snapshot->workers[snapshot->worker_count];
        snapshot->worker_count += read_sheet(&census->sheets[i], copy, snapshot->totals) && i > 0;
    }
    qsort(snapshot->workers, snapshot->worker_count, sizeof *snapshot->workers, compare_workers);

    snapshot->pid = FK__LOAD(census->sheets[0].pid);
    memcpy(snapshot->outage, census->sheets[0].report.ailment, sizeof snapshot->outage - 1);
    snapshot->generation = FK__LOAD(census->generation);
    snapshot->uptime = fk_clock_now() - census->started_at;
    snapshot->ailment = FK__LOAD(census->stopping)
                            ? "the server is stopping"
                            : diagnose(snapshot, FK__LOAD(fk__metrics()->sheet->pid));
    return snapshot;
}
