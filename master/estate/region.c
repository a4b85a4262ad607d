/* A region is a memfd. The master keeps the descriptor, and workers inherit the mapping. */
#include "master/estate/region.h"

#include <errno.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

/* It is committed at once, so that touching it cannot raise SIGBUS. */
static int create(fk__estate *estate, const char *key, size_t size)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && size > limit.rlim_cur)
        return -EFBIG;
    int fd = memfd_create("fyke-region", MFD_CLOEXEC);
    if (fd < 0)
        return -errno;

    int err = posix_fallocate(fd, 0, (off_t)size);
    if (!err && fk__estate_add(estate, FK__RECORD_REGION, key, FK__ONE_FD(fd), NULL, 0))
        return fd;
    close(fd);
    return err ? -err : -ENOMEM;
}

int fk__region_map(fk__estate *estate, const char *name, size_t size, void **out)
{
    char *key;
    if (size == 0 || size > PTRDIFF_MAX)
        return -EINVAL;
    if (asprintf(&key, "%zu %s", size, name) < 0)
        return -ENOMEM;
    const fk__record *record = fk__estate_claim(estate, FK__RECORD_REGION, key);
    int fd = record ? record->fds.at[0] : create(estate, key, size);
    free(key);
    if (fd < 0)
        return fd;

    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (memory == MAP_FAILED)
        return -errno;
    *out = memory;
    return 0;
}
