/* The master's part in the census: giving out cells and sheets. */
#include "shm/census.h"

#include <bsd/string.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <unistd.h>

int fk__census_create(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && sizeof(fk__census) > limit.rlim_cur)
        return -EFBIG;
    int fd = memfd_create("fyke-census", MFD_CLOEXEC);
    if (fd < 0)
        return -errno;
    if (ftruncate(fd, sizeof(fk__census)) == 0)
        return fd;

    int err = -errno;
    close(fd);
    return err;
}

int fk__census_map(int fd, fk__census **out)
{
    void *memory = mmap(NULL, sizeof **out, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (memory == MAP_FAILED)
        return -errno;
    madvise(memory, sizeof **out, MADV_DONTDUMP); /* a dump would fill the holes */
    *out = memory;
    return 0;
}

int fk__census_place(fk__census *census, const char *key, bool is_gauge, unsigned count)
{
    uint32_t entries = MIN(census->entry_count, FK__CELLS);
    uint64_t end = is_gauge ? FK__GAUGE_CELLS : FK__CELLS;
    for (uint32_t i = 0; i < entries; i++) {
        uint64_t index = census->entries[i].index;
        if (strncmp(census->entries[i].key, key, FK__KEY_SIZE) == 0 && index + count <= end)
            return (int)index;
    }

    uint32_t *used = is_gauge ? &census->gauge_cells : &census->other_cells;
    uint64_t index = (uint64_t)*used + (is_gauge ? 0 : FK__GAUGE_CELLS);
    if (index + count > end || entries == FK__CELLS)
        return -ENOSPC;
    *used += count;
    census->entries[entries].index = (uint32_t)index;
    strlcpy(census->entries[entries].key, key, FK__KEY_SIZE);
    census->entry_count++;
    return (int)index;
}

void fk__sheet_turn_over(fk__sheet *sheet)
{
    memset(sheet->cells, 0, FK__GAUGE_CELLS * sizeof *sheet->cells);
    memcpy(sheet->inherited, sheet->cells, sizeof sheet->cells);
    sheet->report = (fk__report){ 0 };
    FK__STORE(sheet->state, FK__SHEET_STARTING);
}

/* A new sheet is committed first, so that touching it cannot raise SIGBUS. */
int fk__census_prepare_sheet(fk__census *census, int fd, fk__sheet **out)
{
    uint32_t used = fk__census_sheets(census), index = 0;
    while (index < used && FK__LOAD(census->sheets[index].pid))
        index++;
    if (index == FK__SHEETS)
        return -EUSERS;

    fk__sheet *sheet = &census->sheets[index];
    if (index == used) {
        int err = posix_fallocate(fd, (char *)sheet - (char *)census, sizeof *sheet);
        if (err)
            return -err;
        FK__STORE(census->sheets_used, used + 1);
    }
    fk__sheet_turn_over(sheet);
    *out = sheet;
    return 0;
}

void fk__census_strike(fk__census *census, pid_t pid)
{
    for (uint32_t i = 1; i < fk__census_sheets(census); i++)
        if (FK__LOAD(census->sheets[i].pid) == pid)
            FK__STORE(census->sheets[i].pid, 0);
}
