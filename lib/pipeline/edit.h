/* Making contexts, for the files that build pipelines of their own. */
#ifndef LIB_PIPELINE_EDIT_H
#define LIB_PIPELINE_EDIT_H

#include "lib/pipeline/channel.h"

/* Makes the channel's head a ring of one. */
void fk__context_init_head(fk__channel *channel, const fk__transport *transport, const void *cfg);

/* The context for a stage, with zeroed state, linked after `prev`; or NULL. */
fk_ctx *fk__context_new(fk_ctx *prev, fk_stage stage);

/* The stage's name or else the handler's, which may be NULL. If both were, it can be set later. */
const char *fk__context_name(const fk_ctx *ctx);
void fk__context_set_name(fk_ctx *ctx, const char *name);

/* Like fk_pipeline_add_last(), without copying the options. */
int fk__pipeline_add_borrowed(fk_ctx *ctx, fk_stage stage);

/* Calls on_added, and returns what it does. A context for which it fails is removed. */
int fk__context_start(fk_ctx *ctx);

/* fk_remove() for any context, the head included. */
void fk__context_remove(fk_ctx *ctx);

#endif
