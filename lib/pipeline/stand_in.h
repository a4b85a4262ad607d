/*
 * The pipeline that an offloaded handler sees: itself, and a head that notes what it passes on.
 * So passing an event never has to ask which thread it is on. The loop and the executor's thread
 * take turns to own it, and never share it.
 */
#ifndef LIB_PIPELINE_STAND_IN_H
#define LIB_PIPELINE_STAND_IN_H

#include "lib/pipeline/mailbox.h"

typedef struct {
    fk__channel channel;
    fk__driver head_driver;
    fk_ctx *ctx; /* the handler's */
    fk__mailbox output;
    int fd;
    fk_time delay;      /* of the deadline that was last set */
    unsigned deadlines; /* how many were set; an FK__DEADLINE with another value is stale */
    bool started;
    bool overflowed; /* `output` grew full, and the handler was told that it is unwritable */
    bool lost;       /* an event could not be noted, so later ones must not be */
} fk__stand_in;

/* On the loop. `real` is the context that stands for the handler there. Returns 0 or -ENOMEM. */
int fk__stand_in_open(fk__stand_in *stand_in, const fk_ctx *real, fk_stage stage);
void fk__stand_in_close(fk__stand_in *stand_in);

/* On the loop: takes on the state of the real channel. */
void fk__stand_in_mirror(fk__stand_in *stand_in, const fk__channel *real);

/* On the thread: calls on_added the first time, and delivers an event. */
void fk__stand_in_start(fk__stand_in *stand_in);
void fk__stand_in_deliver(fk__stand_in *stand_in, const fk__event *event);

#endif
