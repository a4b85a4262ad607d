/* Keeping file regions. */
#include <fyke/file.h>

#include <errno.h>
#include <fcntl.h>
#include <stdint.h>
#include <unistd.h>

static int keep(void *copy)
{
    fk_file_region *region = copy;

    if (region->offset < 0 || region->len > (uint64_t)(INT64_MAX - region->offset))
        return -EINVAL;
    region->fd = fcntl(region->fd, F_DUPFD_CLOEXEC, 0);
    return region->fd < 0 ? -errno : 0;
}

static void drop(void *kept)
{
    close(((fk_file_region *)kept)->fd);
}

const fk_type fk_file_region_type = { "file region", sizeof(fk_file_region), keep, drop };
