/*
 * The peer table: the arenas of all living workers, as a message that waits in a socket. The master
 * replaces it. Workers only peek at it, which gives them copies of its descriptors. So a worker
 * that shares nothing pays nothing, and one that is stopped has no queue to fill.
 */
#ifndef LIB_IPC_PEER_TABLE_H
#define LIB_IPC_PEER_TABLE_H

#include <stddef.h>
#include <stdint.h>

/* Zeroed before the first table is posted. */
typedef struct {
    uint64_t generation; /* counts the tables posted */
    uint64_t newest;     /* the highest number that a worker has had */
    uint64_t ended;      /* how many messages the dead workers published in all */
} fk__peer_table_header;

typedef struct {
    uint64_t number;
    int arena_fd;
} fk__peer_table_entry;

/* Replaces the table. Returns 0, or -errno with the old one still there. */
int fk__peer_table_post(int master_end, int workers_end, fk__peer_table_header header,
                        const fk__peer_table_entry *entries, size_t count);

/*
 * Fills *header, then lends each entry to `visit`, if there is one. Returns 0 or -errno, which may
 * be that of `visit`, or -EMFILE unless 14 descriptors are free.
 */
int fk__peer_table_read(int workers_end, fk__peer_table_header *header,
                        int (*visit)(void *arg, const fk__peer_table_header *header,
                                     fk__peer_table_entry entry),
                        void *arg);

#endif
