/* The census is a region of the estate, so it outlasts reloads, and a trial has its own. */
#include "master/workers/census.h"

#include "lib/metrics/registry.h"
#include "lib/metrics/standard.h"

#include <fyke/clock.h>

#include <errno.h>
#include <unistd.h>

static int claim_or_create(fk__estate *estate)
{
    const fk__record *record = fk__estate_claim(estate, FK__RECORD_REGION, FK__CENSUS_NAME);
    if (record)
        return record->fds.at[0];

    int fd = fk__census_create();
    if (fd < 0 ||
        fk__estate_add(estate, FK__RECORD_REGION, FK__CENSUS_NAME, FK__ONE_FD(fd), NULL, 0))
        return fd;
    close(fd);
    return -ENOMEM;
}

static int take_first_sheet(fk__census *census, int fd)
{
    fk__sheet *sheet = census->sheets;
    if (fk__census_sheets(census) > 0) {
        fk__sheet_turn_over(sheet);
    } else {
        int err = fk__census_prepare_sheet(census, fd, &sheet);
        if (err)
            return err;
        census->started_at = fk_clock_now();
        FK__STORE(sheet->pid, getpid());
    }
    fk__metrics_use_sheet(sheet);
    return 0;
}

int fk__census_open(fk__estate *estate, const char *name, const char *version)
{
    fk__census *census;
    int fd = claim_or_create(estate);
    int err = fd < 0 ? fd : fk__census_map(fd, &census);
    if (err)
        return err;
    if (fk_metrics_register(fk__standard, FK__STANDARD_METRICS) < 0 ||
        fk__metrics_place(census, name, version) < 0)
        return -ECANCELED;
    err = take_first_sheet(census, fd);
    return err ? err : fd;
}

pid_t fk__census_fork(int census_fd, int seat, uint32_t generation)
{
    fk__sheet *sheet;
    int err = fk__census_prepare_sheet(fk__metrics()->census, census_fd, &sheet);
    if (err)
        return err;
    sheet->seat = seat;
    sheet->generation = generation;
    sheet->started_at = fk_clock_now();

    pid_t pid = fork();
    if (pid == 0)
        fk__metrics_use_sheet(sheet);
    else if (pid > 0)
        FK__STORE(sheet->pid, pid);
    return pid < 0 ? -errno : pid;
}
