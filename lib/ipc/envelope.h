/* Passing more descriptors with a moving connection: its files, and its outbound sockets. */
#ifndef LIB_IPC_ENVELOPE_H
#define LIB_IPC_ENVELOPE_H

#include "lib/ipc/fd_passing.h"
#include "lib/ipc/handoff.h"

/* One more may be needed for the state. */
enum { FK__ENVELOPE_FDS = FK__MAX_PASSED_FDS - 1 };

/* Then its `state_fd` is an envelope, which must be opened before the state is read. */
static inline bool fk__handoff_has_envelope(const fk__handoff *handoff)
{
    return handoff->state_size == SIZE_MAX;
}

/* Like fk__handoff_set_state(), with copies of the descriptors. */
int fk__envelope_seal(fk__handoff *handoff, fk_bytes state, const int *fds, size_t count);

/*
 * Gives the hand-off its state, and stores the descriptors, which are the caller's. Returns how
 * many, or -errno with nothing changed: -EPROTO, or a shortage that may pass.
 */
int fk__envelope_open(fk__handoff *handoff, int fds[static FK__ENVELOPE_FDS]);

#endif
