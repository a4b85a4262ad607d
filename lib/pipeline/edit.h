/* Making contexts, for the files that build pipelines of their own. */
#ifndef LIB_PIPELINE_EDIT_H
#define LIB_PIPELINE_EDIT_H

#include "lib/pipeline/channel.h"

/* The context for a stage, not yet linked. */
fk_ctx fk__context_for(fk__channel *channel, fk_stage stage);

/* The same on the heap, followed by zeroed state; or NULL. */
fk_ctx *fk__context_new(fk__channel *channel, fk_stage stage);

/* Calls on_added, and returns what it does. A context for which it fails is removed. */
int fk__context_start(fk_ctx *ctx);

/* fk_remove() for any context, the head included. */
void fk__context_remove(fk_ctx *ctx);

#endif
