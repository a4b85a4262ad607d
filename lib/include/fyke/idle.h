/* Noticing that a channel is quiet, for heartbeats and the like. */
#ifndef FYKE_IDLE_H
#define FYKE_IDLE_H

#include <fyke/pipeline.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The idle time that fires each kind of event. 0 or FK_NEVER is none; below 0 is -EINVAL. */
typedef struct {
    fk_time reader; /* nothing read */
    fk_time writer; /* nothing written: a write counts when all of it has reached the kernel */
    fk_time all;    /* neither */

    /* Leave out a writer or all event, other than the first, if fk_queued_output() has changed. */
    bool observe_output;

    uint64_t reserved_[2];
} fk_idle_options;

typedef enum { FK_IDLE_READER, FK_IDLE_WRITER, FK_IDLE_ALL } fk_idle_kind;

typedef struct {
    fk_idle_kind kind;
    bool first; /* of its kind since the last activity */
} fk_idle;

extern const fk_type fk_idle_type;

/*
 * Fires an fk_idle event once a period for as long as the channel is active, open and quiet. It
 * closes nothing. Named "idle". `options` may be NULL. A period is at least 1 ms.
 */
fk_stage fk_idle_detector(const fk_idle_options *options);

/* Counts as a read, a write or both. `detector` is its context, from fk_pipeline_find(). */
void fk_idle_reset(fk_ctx *detector, fk_idle_kind kind);

#ifdef __cplusplus
}
#endif

#endif
