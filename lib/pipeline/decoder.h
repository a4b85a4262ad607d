/* The interceptor of handlers that have on_decode. */
#ifndef LIB_PIPELINE_DECODER_H
#define LIB_PIPELINE_DECODER_H

#include "lib/pipeline/channel.h"

/* A removed decoder takes these until it has passed on what it holds, to keep input in order. */
#define FK__DECODER_INPUT (FK__BIT(FK__READ) | FK__BIT(FK__INPUT_END))

/* The memory that such a handler needs after its context: its own state, then the buffering. */
size_t fk__decoder_state_size(const fk_handler *handler);

void fk__decoder_install(fk_ctx *ctx);

/* Passes on what a removed decoder has not consumed. */
void fk__decoder_hand_over(fk_ctx *ctx);

/* The start of a message whose rest the peer owes. */
typedef struct {
    size_t size;
    fk_time age; /* since it began, or last made progress */
} fk__unfinished;

/* For any context. Its size is 0 if the channel is paused, or one of its handlers is running. */
fk__unfinished fk__decoder_unfinished(fk_ctx *ctx);

/* If it still has any: fires -ENOMEM at the decoder, and frees what that has not consumed. */
void fk__decoder_drop_unfinished(fk_ctx *ctx);

/* The input that it has not consumed. Once restored, that waits for the channel to be woken. */
int fk__decoder_save(fk_ctx *ctx, fk_buf *state);
int fk__decoder_restore(fk_ctx *ctx, fk_bytes state);

#endif
