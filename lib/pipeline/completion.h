/* How a channel and its transport complete the channel's futures. */
#ifndef LIB_PIPELINE_COMPLETION_H
#define LIB_PIPELINE_COMPLETION_H

#include "lib/pipeline/channel.h"

/* What fk_when_written() writes: a number, which handlers can queue, copy or lose at no risk. */
typedef uint32_t fk__receipt;
extern const fk_type fk__receipt_type;

/* Everything written before this receipt has gone out, if `result` is 0, or never will. */
void fk__completions_reach(fk__channel *channel, fk_msg receipt, int result);

void fk__completions_activate(fk__channel *channel);

#endif
