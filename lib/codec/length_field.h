/* The length field, as both the decoder and the prepender know it. */
#ifndef LIB_CODEC_LENGTH_FIELD_H
#define LIB_CODEC_LENGTH_FIELD_H

#include "lib/codec/options.h"

#include <stddef.h>

static inline size_t fk__field_width(size_t option)
{
    return option ? option : 4;
}

/* Returns 0 or -EINVAL. */
static inline int fk__field_check_width(const char *handler, size_t option)
{
    if (option > 4 && option != 8)
        return fk__refuse_options(handler, "width must be 1, 2, 3, 4 or 8");
    return 0;
}

#endif
