/* Ending channels that make no progress. Options may be NULL. */
#ifndef FYKE_TIMEOUT_H
#define FYKE_TIMEOUT_H

#include <fyke/pipeline.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
    fk_time timeout; /* 0 is 60 s, FK_NEVER is off, and below 0 is -EINVAL */
    uint64_t reserved_[2];
} fk_timeout_options;

/*
 * If an active channel reads no message for this long, the handlers after this one get -ETIMEDOUT,
 * and may write a last message; then the channel closes. Named "read timeout". Time does not run
 * out while the channel is paused, or after the end of its input.
 */
fk_stage fk_read_timeout(const fk_timeout_options *options);

/*
 * If a message has not reached the kernel this long after it was written, the channel fails with
 * -ETIMEDOUT. Named "write timeout". An idle channel does not time out.
 */
fk_stage fk_write_timeout(const fk_timeout_options *options);

#ifdef __cplusplus
}
#endif

#endif
