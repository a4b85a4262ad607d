/* The process's table of descriptors. */
#ifndef MASTER_PROCESS_DESCRIPTORS_H
#define MASTER_PROCESS_DESCRIPTORS_H

#include <stddef.h>

typedef struct {
    int *fds;
    size_t count;
} fk__fd_set;

/* Raises the limit as far as it goes, and opens 0 to 2, lest the log be written to a client. */
void fk__descriptors_prepare(void);

/* Adds one descriptor, or all that are open, to a set that starts zeroed. Return 0 or -errno. */
int fk__fd_set_add(fk__fd_set *set, int fd);
int fk__fd_set_add_open(fk__fd_set *set);

void fk__fd_set_remove(fk__fd_set *set, int fd);

/* Closes every descriptor that is not in the set. */
void fk__fd_set_close_others(fk__fd_set *set);

#endif
