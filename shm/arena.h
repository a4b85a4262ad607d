/* An arena: a sparse memfd with a header, and a body that one process's pool hands out. */
#ifndef SHM_ARENA_H
#define SHM_ARENA_H

#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>

enum {
    FK__CHUNK_SIZE = 4 << 20,
    FK__HEADER_SPAN = FK__CHUNK_SIZE, /* sparse, like the body that follows it */
    FK__MIN_BUDGET = 4 * FK__CHUNK_SIZE,
};

/* Each field has one writer: the master for the first four, and the arena's owner for the rest. */
typedef struct {
    uint64_t layout;                        /* a version, checked by whoever maps the header */
    uint64_t budget;                        /* the most bytes of the body to commit, at first */
    uint64_t number;                        /* of its owner in the peer table; 0 outside a server */
    _Atomic uint64_t peer_table_generation; /* the latest that the master has posted */
    _Atomic uint64_t current_budget;        /* it follows the number of workers */
    _Atomic uint64_t published;             /* how many messages the owner's ring has had */
    _Atomic uint64_t connections_closed;    /* tells the master the load */
} fk__arena_header;

/* The owner's mapping. A fork does not inherit it, and a core dump has its committed chunks. */
typedef struct {
    int fd;
    fk__arena_header *header;
    char *body;
    size_t chunks; /* how many the body has addresses for: more than the budget can commit */
} fk__arena;

/*
 * Makes an arena whose size is sealed, with the budget rounded down to whole chunks. Returns 0,
 * -EINVAL below FK__MIN_BUDGET, -EFBIG if RLIMIT_FSIZE or the address space is too small for it,
 * or -errno.
 */
int fk__arena_create(size_t budget, int *fd);

/*
 * Maps another process's header, read-only. A fork does not inherit it. Returns 0, -EPROTO if `fd`
 * is not an arena of this layout, or -errno.
 */
int fk__arena_view(int fd, const fk__arena_header **out);
void fk__arena_unview(const fk__arena_header *header);

/* The same for all of the arena. Pair with munmap(). */
int fk__arena_view_all(int fd, void **start, size_t *size);

/* Maps an arena for writing. Takes `fd`, even on failure, and fails as fk__arena_view() does. */
int fk__arena_open(fk__arena *arena, int fd);
void fk__arena_close(fk__arena *arena);

static inline char *fk__arena_chunk(const fk__arena *arena, size_t index)
{
    return arena->body + index * FK__CHUNK_SIZE;
}

/* The size of the file and of a whole mapping, header included. */
size_t fk__arena_size(const fk__arena_header *header);

/* Allocates a chunk's memory now, so that touching it cannot raise SIGBUS. Returns 0 or -errno. */
int fk__arena_commit(fk__arena *arena, size_t index);

/* The same for a part of the header. */
int fk__arena_commit_header(const fk__arena *arena, size_t offset, size_t size);

/* Gives a chunk's memory back to the system. Returns 0 or -errno. */
int fk__arena_decommit(fk__arena *arena, size_t index);

#endif
