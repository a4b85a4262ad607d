/* What the codecs' options have in common. */
#ifndef LIB_CODEC_OPTIONS_H
#define LIB_CODEC_OPTIONS_H

#include <fyke/log.h>

#include <errno.h>

/* For on_added, whose caller would otherwise learn no more than the number. */
static inline int fk__refuse_options(const char *handler, const char *why)
{
    fk_log(FK_LOG_ERROR, "bad options for the %s: %s", handler, why);
    return -EINVAL;
}

#endif
