/* The list of records, and its form in a file. */
#include "master/estate/estate.h"

#include "lib/ipc/control.h"

#include <errno.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

/* The workers are part of the estate, so the heir has to speak their protocol too. */
static const struct {
    char magic[8];
    uint32_t estate_version, ipc_version;
} preamble = { "fyke", FK__ESTATE_VERSION, FK__IPC_VERSION };

/* In the file, the name with its zero byte follows, and then the data. */
struct heading {
    uint64_t kind, name_size, size;
    fk__record_fds fds;
};

fk__record *fk__estate_add(fk__estate *estate, fk__record_kind kind, const char *name,
                           fk__record_fds fds, const void *data, size_t size)
{
    size_t name_size = strlen(name) + 1;
    fk__record *record = calloc(1, sizeof *record + size + 1 + name_size);
    if (!record)
        return NULL;
    *record = (fk__record){ .kind = kind, .claimed = true, .fds = fds, .size = size };
    record->name = memcpy(record->data + size + 1, name, name_size);
    if (size > 0)
        memcpy(record->data, data, size);
    TAILQ_INSERT_TAIL(estate, record, link);
    return record;
}

static fk__record *seek(fk__record *record, fk__record_kind kind)
{
    while (record && record->kind != kind)
        record = TAILQ_NEXT(record, link);
    return record;
}

fk__record *fk__estate_first(const fk__estate *estate, fk__record_kind kind)
{
    return seek(TAILQ_FIRST(estate), kind);
}

fk__record *fk__estate_next(const fk__record *record)
{
    return seek(TAILQ_NEXT(record, link), record->kind);
}

fk__record *fk__estate_claim(fk__estate *estate, fk__record_kind kind, const char *name)
{
    FK__EACH_RECORD (record, estate, kind) {
        if (strcmp(record->name, name) == 0) {
            record->claimed = true;
            return record;
        }
    }
    return NULL;
}

void fk__estate_forget_transients(fk__estate *estate)
{
    fk__record *record, *next;
    TAILQ_FOREACH_SAFE (record, estate, link, next) {
        if (record->kind >= FK__FIRST_TRANSIENT) {
            TAILQ_REMOVE(estate, record, link);
            free(record);
        }
    }
}

void fk__estate_remove(fk__estate *estate, fk__record *record)
{
    for (size_t i = 0; i < record->fds.count; i++)
        close(record->fds.at[i]);
    TAILQ_REMOVE(estate, record, link);
    free(record);
}

void fk__estate_release(fk__estate *estate, bool all)
{
    fk__record *record, *next;
    TAILQ_FOREACH_SAFE (record, estate, link, next)
        if (all || !record->claimed)
            fk__estate_remove(estate, record);
}

static bool write_record(int fd, fk__record *record)
{
    struct heading heading = { record->kind, strlen(record->name) + 1, record->size, record->fds };
    const struct iovec parts[] = { { &heading, sizeof heading },
                                   { record->name, heading.name_size },
                                   { record->data, heading.size } };
    return writev(fd, parts, 3) == (ssize_t)(sizeof heading + heading.name_size + heading.size);
}

int fk__estate_write(const fk__estate *estate)
{
    int fd = memfd_create("fyke-estate", MFD_CLOEXEC);
    if (fd < 0)
        return -errno;

    bool written = write(fd, &preamble, sizeof preamble) == sizeof preamble;
    fk__record *record;
    TAILQ_FOREACH (record, estate, link)
        written = written && write_record(fd, record);
    if (written)
        return fd;
    close(fd);
    return -ENOSPC;
}

static int parse(fk__estate *estate, const char *at, const char *end)
{
    if (memcmp(at, &preamble, sizeof preamble) != 0)
        return -EPROTO;
    for (at += sizeof preamble; at < end;) {
        struct heading heading;
        if ((size_t)(end - at) < sizeof heading)
            return -EPROTO;
        memcpy(&heading, at, sizeof heading);
        const char *name = at + sizeof heading;
        size_t left = (size_t)(end - name);
        if (heading.name_size > left || heading.size > left - heading.name_size ||
            !memchr(name, '\0', heading.name_size) || heading.fds.count > FK__RECORD_FDS)
            return -EPROTO;

        fk__record *record = fk__estate_add(estate, (fk__record_kind)heading.kind, name,
                                            heading.fds, name + heading.name_size, heading.size);
        if (!record)
            return -ENOMEM;
        record->claimed = false;
        at = name + heading.name_size + heading.size;
    }
    return 0;
}

int fk__estate_read(fk__estate *estate, int fd)
{
    struct stat file;
    if (fstat(fd, &file) < 0)
        return -errno;
    size_t size = (size_t)file.st_size;
    if (size < sizeof preamble)
        return -EPROTO;
    char *bytes = mmap(NULL, size, PROT_READ, MAP_PRIVATE, fd, 0);
    if (bytes == MAP_FAILED)
        return -errno;
    int err = parse(estate, bytes, bytes + size);
    munmap(bytes, size);
    return err;
}
