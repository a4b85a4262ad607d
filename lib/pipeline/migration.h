/* A channel as bytes and back, for the transports. The head is saved as any other handler is. */
#ifndef LIB_PIPELINE_MIGRATION_H
#define LIB_PIPELINE_MIGRATION_H

#include "lib/pipeline/channel.h"

/* The version of the layout around the handlers' own states. */
enum { FK__CHANNEL_STATE_VERSION = 1 };

/*
 * Appends the state of a channel that was made from `stages`. Returns 0, -EAGAIN if it may move
 * later, or another -errno if it cannot.
 */
int fk__channel_save(fk__channel *channel, const fk_stage *stages, fk_buf *state);

/* Ends a channel that has been saved, and now lives elsewhere. */
void fk__channel_leave(fk__channel *channel);

/*
 * In place of fk__channel_activate(), for a channel just made from `stages`. Returns 0, or -errno
 * with the channel closing: -EPROTO if the state does not fit it.
 */
int fk__channel_restore(fk__channel *channel, const fk_stage *stages, fk_bytes state);

#endif
