/* A handler that logs whatever passes it, for seeing what a pipeline does. It changes nothing. */
#ifndef FYKE_LOGGER_H
#define FYKE_LOGGER_H

#include <fyke/pipeline.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Zero is the default in each field. */
typedef struct {
    const char *label; /* starts each line, before a number for the channel; "channel" */
    size_t max_dump;   /* how many bytes of each message to show in hex; 256 */
    bool no_dump;      /* show sizes alone, and so keep what peers say out of the log */
    bool debug;        /* log at FK_LOG_DEBUG, not FK_LOG_INFO */
    uint64_t reserved_[2];
} fk_logger_options;

/* The handler, named "logger". `options` may be NULL. */
fk_stage fk_logger(const fk_logger_options *options);

#ifdef __cplusplus
}
#endif

#endif
