/* A channel's part in the life of its attributes. */
#ifndef LIB_PIPELINE_ATTRIBUTE_H
#define LIB_PIPELINE_ATTRIBUTE_H

#include "lib/pipeline/channel.h"

void fk__attributes_drop(fk__channel *channel);

#endif
