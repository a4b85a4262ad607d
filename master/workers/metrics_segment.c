/* The census is a region of the estate, so it outlasts reloads, and a trial has its own. */
#include "master/workers/metrics_segment.h"

#include "lib/metrics/registry.h"
#include "lib/metrics/standard.h"

#include <fyke/clock.h>

#include <errno.h>
#include <unistd.h>

static int claim_or_create(fk__estate *estate)
{
    const fk__record *record =
        fk__estate_claim(estate, FK__RECORD_REGION, FK__METRICS_SEGMENT_NAME);
    if (record)
        return record->fds.at[0];

    int fd = fk__metrics_segment_create();
    if (fd < 0 || fk__estate_add(estate, FK__RECORD_REGION, FK__METRICS_SEGMENT_NAME,
                                 FK__ONE_FD(fd), NULL, 0))
        return fd;
    close(fd);
    return -ENOMEM;
}

static int take_first_counters(fk__metrics_segment *segment, int fd)
{
    fk__counters *counters = segment->processes;
    if (fk__metrics_segment_used(segment) > 0) {
        fk__counters_reuse(counters);
    } else {
        int err = fk__metrics_segment_claim(segment, fd, &counters);
        if (err)
            return err;
        segment->started_at = fk_clock_now();
        FK__STORE(counters->pid, getpid());
    }
    fk__metrics_use_counters(counters);
    return 0;
}

int fk__metrics_segment_open(fk__estate *estate, const char *name, const char *version)
{
    fk__metrics_segment *segment;
    int fd = claim_or_create(estate);
    int err = fd < 0 ? fd : fk__metrics_segment_map(fd, &segment);
    if (err)
        return err;
    if (fk_metrics_register(fk__standard, FK__STANDARD_METRICS) < 0 ||
        fk__metrics_place(segment, name, version) < 0)
        return -ECANCELED;
    err = take_first_counters(segment, fd);
    return err ? err : fd;
}

pid_t fk__metrics_segment_fork(int metrics_segment_fd, int slot, uint32_t generation)
{
    fk__counters *counters;
    int err = fk__metrics_segment_claim(fk__metrics()->segment, metrics_segment_fd, &counters);
    if (err)
        return err;
    counters->slot = slot;
    counters->generation = generation;
    counters->started_at = fk_clock_now();

    pid_t pid = fork();
    if (pid == 0)
        fk__metrics_use_counters(counters);
    else if (pid > 0)
        FK__STORE(counters->pid, pid);
    return pid < 0 ? -errno : pid;
}
