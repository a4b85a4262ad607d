/* What a worker needs to move channels, beyond fyke/transport.h. */
#ifndef LIB_PIPELINE_MIGRATION_H
#define LIB_PIPELINE_MIGRATION_H

#include "lib/pipeline/channel.h"

/* The version of the layout around the handlers' own states. */
enum { FK__CHANNEL_STATE_VERSION = 1 };

/* Pauses or resumes the channel as the state says. It does nothing once the state is final. */
void fk__channel_set_move_state(fk_ctx *head, fk__move_state state);

#endif
