/* What a worker needs to move channels, beyond fyke/transport.h. */
#ifndef LIB_PIPELINE_MIGRATION_H
#define LIB_PIPELINE_MIGRATION_H

#include "lib/pipeline/channel.h"

/* The version of the layout around the handlers' own states. */
enum { FK__CHANNEL_STATE_VERSION = 1 };

/* Pauses or resumes the channel as the state says. It does nothing once the state is final. */
void fk__channel_set_move_state(fk_ctx *head, fk__move_state state);

/* Calls on_save, which the handler must have. */
int fk__handler_save(fk_ctx *ctx, fk_buf *state);

/* Calls on_restore or on_restored, unless that is NULL or the handler has been removed. */
int fk__handler_restore(fk_ctx *ctx, int (*restore)(fk_ctx *, fk_bytes), fk_bytes state);

/* Appends fk_channel_save() as a field, for a channel that moves with another. */
int fk__channel_save_field(fk_ctx *head, fk_buf *state);

/* Appends a field for fk__decoder_restore(). It is empty unless the handler is a decoder. */
int fk__decoder_save_field(fk_ctx *ctx, fk_buf *state);

/* The handler whose state is saved for a context: if it is offloaded, the one that is wrapped. */
const fk_handler *fk__saving_handler(const fk_ctx *ctx);

#endif
