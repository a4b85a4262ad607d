/*
 * The versions of saved state that a program reads. The master sends its program's list to a worker
 * that it retires, and the worker moves only the channels whose state the list covers.
 */
#ifndef WORKER_STATE_VERSIONS_H
#define WORKER_STATE_VERSIONS_H

#include "lib/ipc/control.h"

#include <fyke/listener.h>

/* Of a listener's channels, one of its stages, or a handler that is added later. */
typedef struct {
    uint64_t key;            /* a hash of names and positions, so the same in any program */
    fk__version_range reads; /* the newest is also the one that it writes */
} fk__state_version;

/* A zeroed one is empty. Free `items`. */
typedef struct {
    fk__state_version *items;
    size_t count;
} fk__state_versions;

/* Lists this program's, in the master. `listeners` is by id. Returns 0 or -ENOMEM. */
int fk__state_versions_list(fk__state_versions *own, const fk_listener *listeners,
                            size_t listener_count, const fk_stage *later_stages);

/* Differs between programs whose lists differ. */
uint64_t fk__state_versions_digest(const fk__state_versions *own);

/* Whether a worker that cannot compare versions, and writes only the first, may move channels. */
bool fk__state_versions_read_first_versions(const fk__state_versions *own);

/* Tells a worker, on its control socket. `same_program` covers unlisted handlers too. */
void fk__state_versions_send(const fk__state_versions *own, const fk_listener *listeners,
                             size_t listener_count, bool same_program, int control);

/* Takes a WELCOME or VERSIONS message. Without memory it is dropped, and fewer channels move. */
void fk__state_versions_hear(fk__state_versions *heirs, fk__control message);

/* Whether the heirs can restore this channel, of the listener with this id and these stages. */
bool fk__state_versions_fit_channel(const fk__state_versions *own, const fk__state_versions *heirs,
                                    size_t id, const fk_stage *stages, const fk_ctx *head);

/* Whether they have that listener, and have said that they read the state of each of its stages. */
bool fk__state_versions_fit_stages(const fk__state_versions *own, const fk__state_versions *heirs,
                                   size_t id, const fk_stage *stages);

#endif
