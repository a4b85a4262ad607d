/*
 * Decides whether a connection's saved state can be restored by the program that takes over.
 *
 * The master lists the state versions that its program reads, and sends the list to each worker
 * that it retires. The worker moves only the channels that the list covers. The others drain.
 */
#ifndef WORKER_STATE_VERSIONS_H
#define WORKER_STATE_VERSIONS_H

#include "lib/ipc/control.h"

#include <fyke/listener.h>

/* One entry: for a listener's pipeline, one of its stages, or a handler that is added later. */
typedef struct {
    uint64_t key; /* a hash of names and positions, so the same in any program */
    fk__version_range reads;
} fk__state_version;

/* A zeroed list is empty. Free `items`. */
typedef struct {
    fk__state_version *items;
    size_t count;
} fk__state_versions;

/* In the master. */

/* Lists this program's versions. `listeners` is indexed by id. Returns 0 or -ENOMEM. */
int fk__state_versions_list(fk__state_versions *own, const fk_listener *listeners,
                            size_t listener_count, const fk_stage *later_stages);

/* Differs between programs whose lists differ. */
uint64_t fk__state_versions_digest(const fk__state_versions *own);

/* Whether this program reads version 1 of every state. */
bool fk__state_versions_read_first_versions(const fk__state_versions *own);

/* Sends the list on a worker's control socket, or just says that it runs the `same_program`. */
void fk__state_versions_send(const fk__state_versions *own, const fk_listener *listeners,
                             size_t listener_count, bool same_program, int control);

/* In a worker. `next` is the list of the program that takes over, and `id` a listener's. */

/* Adds a PIPELINE or VERSIONS message. Without memory it is dropped, and fewer channels move. */
void fk__state_versions_receive(fk__state_versions *next, fk__control message);

/* Whether that program can restore this channel: one of the listener's, or attached to one. */
bool fk__state_versions_cover_channel(const fk__state_versions *next, size_t id,
                                      const fk_stage *stages, const fk_ctx *head);

/*
 * Whether it restores attachments, offloaded handlers and output of any size, and its master lets a
 * drain be extended. The first release does none of these.
 */
bool fk__state_versions_cover_attachments(const fk__state_versions *next);

/* Whether it has the same listener, and has said that it reads the state of each of its stages. */
bool fk__state_versions_cover_listener(const fk__state_versions *next, size_t id,
                                       const fk_stage *stages);

#endif
