/* A worker's end of its queue: it receives connections for as long as it has room for them. */
#ifndef WORKER_RECEIVER_H
#define WORKER_RECEIVER_H

#include "lib/ipc/handoff.h"
#include "lib/net/accept.h"

typedef struct {
    fk_loop *loop;
    fk_watch queue;
    fk_timer retry;
    fk__listener_config *listeners; /* indexed by the listener's id */
    size_t listener_count;
    void (*on_take_over)(fk_loop *loop, fk_bytes state,
                         void *arg); /* optional; set it after opening */
    void *arg;

    bool full;                 /* short of descriptors or memory, and so not reading the queue */
    uint64_t received, closed; /* connections, since the start */
    fk_time last_received;
    unsigned single_turns; /* how many more turns read one connection each */

    fk__handoff waiting[FK__HANDOFF_BATCH]; /* received, but their envelopes could not be opened */
    size_t waiting_count;
    size_t mappings, mapped_bytes; /* of saved states that still hold unsent output */
} fk__receiver;

/* Starts to read `queue`. Returns 0, -EMFILE if no connection would fit, or -errno. */
int fk__receiver_open(fk__receiver *receiver, fk_loop *loop, int queue,
                      const fk_listener *listeners, size_t listener_count);

/* Takes no more connections. */
void fk__receiver_stop(fk__receiver *receiver);

/* Once the connections are gone. A zeroed receiver may be freed too. */
void fk__receiver_free(fk__receiver *receiver);

/* Whether no connection is open or waiting in the queue. */
bool fk__receiver_is_idle(const fk__receiver *receiver);

#endif
