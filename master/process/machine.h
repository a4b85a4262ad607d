/* How much of the machine this process may use. */
#ifndef MASTER_PROCESS_MACHINE_H
#define MASTER_PROCESS_MACHINE_H

#include <stddef.h>

typedef struct {
    int cpus;
    size_t memory;
} fk__capacity;

/* The CPUs of the affinity mask and the RAM, or less where a cgroup says so. */
fk__capacity fk__machine_capacity(void);

/* Lowers `capacity` to the limits of the cgroups in the file `list`, and of their parents. */
void fk__cgroups_limit(fk__capacity *capacity, const char *list, const char *mount);

/* Pins this process to CPU `index` of its mask, modulo their number. Returns 0 or -errno. */
int fk__machine_pin(int index);

#endif
