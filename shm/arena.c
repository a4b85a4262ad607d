/*
 * Creates, maps and commits arenas. An arena is a memfd, so it is not limited by the size of
 * /dev/shm, and the kernel frees it when the last process lets go.
 */
#include "shm/arena.h"

#include "shm/poison.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

/* The file is this many times the budget, so that a huge block finds a long enough gap. */
enum { SPREAD = 4 };

static const uint64_t LAYOUT = 0x66796b6500000001; /* "fyke", then the version */
static const size_t MAX_BUDGET = (PTRDIFF_MAX - FK__HEADER_SPAN) / SPREAD;

static_assert(sizeof(fk__arena_header) <= FK__HEADER_SPAN, "the header ends before the body");

static size_t file_size(size_t budget)
{
    return FK__HEADER_SPAN + budget * SPREAD;
}

/* Check RLIMIT_FSIZE first: exceeding it would raise SIGXFSZ. */
static int check_file_limit(size_t size)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) < 0)
        return -errno;
    return size > limit.rlim_cur ? -EFBIG : 0;
}

static int format(int fd, size_t budget)
{
    fk__arena_header header = { .layout = LAYOUT, .budget = budget };
    if (ftruncate(fd, (off_t)file_size(budget)) < 0 || pwrite(fd, &header, sizeof header, 0) < 0 ||
        fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) < 0)
        return -errno;
    return 0;
}

int fk__arena_create(size_t budget, int *fd)
{
    if (budget < FK__MIN_BUDGET)
        return -EINVAL;
    if (budget > MAX_BUDGET)
        return -EFBIG;
    budget -= budget % FK__CHUNK_SIZE;
    int err = check_file_limit(file_size(budget));
    if (err)
        return err;

    int file = memfd_create("fyke-arena", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (file < 0)
        return -errno;
    err = format(file, budget);
    if (err) {
        close(file);
        return err;
    }
    *fd = file;
    return 0;
}

/* Checks that `fd` is an arena, and tells its size. */
static int measure(int fd, size_t *size)
{
    fk__arena_header header = { 0 };
    struct stat file;
    if (fstat(fd, &file) < 0 || pread(fd, &header, sizeof header, 0) < 0)
        return -errno;
    if (header.layout != LAYOUT || header.budget > MAX_BUDGET ||
        (size_t)file.st_size != file_size(header.budget))
        return -EPROTO;
    *size = (size_t)file.st_size;
    return 0;
}

/*
 * The mapping is left out of forks, or a child would keep a dead owner's memory allocated. It is
 * left out of core dumps, which would allocate the file's holes.
 *
 * valgrind does not know MADV_DONTFORK. Its leak check reads all writable memory, and in a child it
 * would fault on each word of the missing mapping. So under valgrind a fork keeps a writable one.
 */
static int map(int fd, size_t size, int protection, void **out)
{
    void *start = mmap(NULL, size, protection, MAP_SHARED, fd, 0);
    if (start == MAP_FAILED)
        return -errno;

    bool is_inherited = protection & PROT_WRITE && fk__under_memcheck();
    if ((!is_inherited && madvise(start, size, MADV_DONTFORK) < 0) ||
        madvise(start, size, MADV_DONTDUMP) < 0) {
        int err = -errno;
        munmap(start, size);
        return err;
    }
    *out = start;
    return 0;
}

int fk__arena_view(int fd, const fk__arena_header **out)
{
    size_t size = 0;
    void *start = NULL;
    int err = measure(fd, &size);
    if (!err)
        err = map(fd, sizeof(fk__arena_header), PROT_READ, &start);
    if (!err)
        *out = start;
    return err;
}

void fk__arena_unview(const fk__arena_header *header)
{
    munmap((void *)header, sizeof *header);
}

int fk__arena_view_all(int fd, void **start, size_t *size)
{
    int err = measure(fd, size);
    return err ? err : map(fd, *size, PROT_READ, start);
}

size_t fk__arena_size(const fk__arena_header *header)
{
    return file_size(header->budget);
}

/*
 * Core dumps and valgrind's leak check may read committed chunks, but no holes: reading a hole
 * allocates it. If the kernel refuses, only those two are affected.
 */
static void set_inspectable(char *start, size_t size, bool inspectable)
{
    madvise(start, size, inspectable ? MADV_DODUMP : MADV_DONTDUMP);
    if (fk__under_memcheck())
        mprotect(start, size, inspectable ? PROT_READ | PROT_WRITE : PROT_NONE);
}

int fk__arena_open(fk__arena *arena, int fd)
{
    size_t size = 0;
    void *start = NULL;
    int err = measure(fd, &size);
    if (!err)
        err = map(fd, size, PROT_READ | PROT_WRITE, &start);
    if (err) {
        close(fd);
        return err;
    }
    *arena = (fk__arena){
        .fd = fd,
        .header = start,
        .body = (char *)start + FK__HEADER_SPAN,
        .chunks = (size - FK__HEADER_SPAN) / FK__CHUNK_SIZE,
    };
    set_inspectable(arena->body, size - FK__HEADER_SPAN, false);
    return 0;
}

void fk__arena_close(fk__arena *arena)
{
    munmap(arena->header, FK__HEADER_SPAN + arena->chunks * FK__CHUNK_SIZE);
    close(arena->fd);
}

static int commit(const fk__arena *arena, size_t offset, size_t size)
{
    return TEMP_FAILURE_RETRY(fallocate(arena->fd, 0, (off_t)offset, (off_t)size)) < 0 ? -errno : 0;
}

int fk__arena_commit(fk__arena *arena, size_t index)
{
    int err = commit(arena, FK__HEADER_SPAN + index * FK__CHUNK_SIZE, FK__CHUNK_SIZE);
    if (!err)
        set_inspectable(fk__arena_chunk(arena, index), FK__CHUNK_SIZE, true);
    return err;
}

int fk__arena_commit_header(const fk__arena *arena, size_t offset, size_t size)
{
    return commit(arena, offset, size);
}

int fk__arena_decommit(fk__arena *arena, size_t index)
{
    if (madvise(fk__arena_chunk(arena, index), FK__CHUNK_SIZE, MADV_REMOVE) < 0)
        return -errno;
    set_inspectable(fk__arena_chunk(arena, index), FK__CHUNK_SIZE, false);
    return 0;
}
