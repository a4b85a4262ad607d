/* A worker's end of its queue: it adopts connections for as long as it has room for them. */
#ifndef WORKER_INTAKE_H
#define WORKER_INTAKE_H

#include "lib/net/accept.h"

typedef struct {
    fk_loop *loop;
    fk_watch queue;
    fk_timer retry;
    fk__listener_config *adoptions; /* one for each listener */
    size_t listener_count;
    void (*on_take_over)(fk_loop *loop, fk_bytes state, void *arg); /* set after opening, or NULL */
    void *arg;

    bool full;              /* short of descriptors or memory, and so not reading the queue */
    uint64_t taken, closed; /* connections, since the start */
    fk_time last_taken;
} fk__intake;

/* Starts to read `queue`. Returns 0, -EMFILE if no connection would fit, or -errno. */
int fk__intake_open(fk__intake *intake, fk_loop *loop, int queue, const fk_listener *listeners,
                    size_t listener_count);

/* Takes no more connections. */
void fk__intake_stop(fk__intake *intake);

/* Once the connections are gone. A zeroed intake may be freed too. */
void fk__intake_free(fk__intake *intake);

/* Whether no connection is open or waiting in the queue. */
bool fk__intake_is_idle(const fk__intake *intake);

#endif
