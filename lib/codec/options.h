/* How the codecs report options that make no sense. */
#ifndef LIB_CODEC_OPTIONS_H
#define LIB_CODEC_OPTIONS_H

#include <fyke/log.h>

#include <errno.h>

/* For on_added: logs the reason, since its caller gets only the -EINVAL that this returns. */
static inline int fk__bad_options(const char *handler, const char *reason)
{
    fk_log(FK_LOG_ERROR, "bad options for the %s: %s", handler, reason);
    return -EINVAL;
}

#endif
