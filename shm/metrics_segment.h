/*
 * The census: a server's counters, in a sparse file that all its processes map.
 *
 * Each process writes on a sheet of its own. A dead worker's sheet goes to the next new one, which
 * counts on from there. No count is ever moved or cleared, so a sum over the sheets cannot go back.
 */
#ifndef SHM_METRICS_SEGMENT_H
#define SHM_METRICS_SEGMENT_H

#include "shm/chunk_map.h"
#include "shm/shared_header.h"

#include <stdalign.h>
#include <stdbool.h>
#include <sys/param.h>
#include <sys/types.h>

/* It changes with the layout. A master of another version starts a new census. */
#define FK__METRICS_SEGMENT_NAME "census 1"

enum {
    FK__GAUGE_CELLS = 128, /* the first of the cells */
    FK__CELLS = 768,
    FK__MAX_PROCESSES = FK__INDEXES,
    FK__KEY_SIZE = 508,
    FK__HEALTH_PROBLEM_SIZE = 96,
};

typedef enum { FK__WORKER_STARTING, FK__WORKER_SERVING, FK__WORKER_DRAINING } fk__worker_state;

/* What a worker says of itself at each tick. A reader may see parts of two ticks. */
typedef struct {
    int64_t next_tick, lag;
    bool was_healthy;
    char health_problem[FK__HEALTH_PROBLEM_SIZE]; /* empty if it can serve requests */
    fk__chunk_map map;
} fk__report;

typedef struct {
    /* The master writes these, while no process has the sheet. */
    alignas(FK__CACHE_LINE) _Atomic pid_t pid; /* 0 while it is vacant */
    int slot;
    uint32_t generation;
    int64_t started_at;
    uint64_t inherited[FK__CELLS]; /* the cells, as its process got them */

    _Atomic fk__worker_state state;
    fk__report report;
    alignas(FK__CACHE_LINE) uint64_t cells[FK__CELLS];
} fk__counters;

/* Outside the sheets, only the master writes. */
typedef struct {
    int64_t started_at;
    _Atomic uint32_t generation; /* in force */
    _Atomic bool stopping;
    _Atomic uint32_t processes_used; /* the others are holes in the file: do not read them */

    /* A series keeps its cells for good, so programs that differ in their series can share them. */
    uint32_t entry_count, gauge_cells, other_cells;
    struct {
        uint32_t index;
        char key[FK__KEY_SIZE];
    } entries[FK__CELLS];

    fk__counters processes[FK__MAX_PROCESSES]; /* the first is the master's */
} fk__metrics_segment;

/* Makes an empty census. Returns its descriptor, or -errno: -EFBIG if RLIMIT_FSIZE is too low. */
int fk__metrics_segment_create(void);

/* A fork inherits the mapping. Returns 0 or -errno. */
int fk__metrics_segment_map(int fd, fk__metrics_segment **out);

/* Returns the first of a series' `count` cells, which it is given if it is new; or -ENOSPC. */
int fk__metrics_segment_place(fk__metrics_segment *segment, const char *key, bool is_gauge,
                              unsigned count);

/* Readies a vacant sheet, which is taken once its pid is set. Returns 0, -EUSERS or -errno. */
int fk__metrics_segment_claim(fk__metrics_segment *segment, int fd, fk__counters **out);

/* Clears all but the counts. */
void fk__counters_reuse(fk__counters *counters);

/* Vacates the sheet of a process that has ended, if it had one. */
void fk__metrics_segment_release(fk__metrics_segment *segment, pid_t pid);

/* Any worker can write anywhere in the file, so this is kept in range. */
static inline uint32_t fk__metrics_segment_used(const fk__metrics_segment *segment)
{
    uint32_t used = FK__LOAD(segment->processes_used);
    return MIN(used, FK__MAX_PROCESSES);
}

#endif
