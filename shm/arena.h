/* An arena: a sparse memfd with a header, and a body that one process's pool hands out. */
#ifndef SHM_ARENA_H
#define SHM_ARENA_H

#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>

enum {
    FK__CHUNK_SIZE = 4 << 20,
    FK__MIN_BUDGET = 4 * FK__CHUNK_SIZE,
};

/* Only the arena's owner writes here, each field with one aligned store. */
typedef struct {
    uint64_t layout;                     /* a version, checked by whoever maps the header */
    uint64_t budget;                     /* the most bytes of the body that may be committed */
    _Atomic uint64_t connections_closed; /* the master knows how many it handed over */
} fk__arena_header;

/* Makes an arena whose size is sealed. Returns 0, -EINVAL below FK__MIN_BUDGET, or -errno. */
int fk__arena_create(size_t budget, int *fd);

/* Maps another process's header, read-only. A fork does not inherit it. Returns 0 or -errno. */
int fk__arena_view(int fd, const fk__arena_header **out);
void fk__arena_unview(const fk__arena_header *header);

#endif
