/*
 * Running a handler that blocks on an executor's thread, so that the loop goes on:
 *
 *     FK_PIPELINE({ &framer }, FK_OFFLOAD(executor, .handler = &database, .cfg = &settings))
 *
 * All its functions run there, from on_added to on_removed: one at a time, in order, and on one
 * thread for each channel. What they do takes effect on the loop, in order, after they return.
 * A channel that closes still gives the handler what was queued for it, and ends after that.
 * So does removing or replacing it; what it writes meanwhile does not pass its replacement.
 *
 * The exception is on_save. It is called on the loop's thread, and only while the handler is idle.
 * It cannot take files or channels along: it gets -EAGAIN. If on_restore fails, so does the
 * channel.
 *
 * About 64 messages or 64 KiB waiting for the handler pause the channel, and make it unwritable if
 * the handler takes outbound events. A thousand times that is the error -ENOBUFS. If on_added
 * fails or the executor refuses the work, the channel fails. After a refusal, and once the loop has
 * shut down, the handler only hears of the channel's end, and on the loop's thread.
 *
 * The handler may use fk_remove(), the socket's addresses and all of handler.h but fk_ref_get(),
 * fk_set_full() and fk_queued_output(); not attributes, futures, other edits or the loop. Bytes
 * that it keeps are copied. The keep and drop functions of what it passes on must be safe on any
 * thread.
 */
#ifndef FYKE_OFFLOAD_H
#define FYKE_OFFLOAD_H

#include <fyke/executor.h>
#include <fyke/pipeline.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
    fk_executor *executor; /* must outlive the channels; NULL is the loop's own */
    fk_stage stage;        /* whose name the wrapping stage takes, unless it has one */
} fk_offload;

/* Its cfg is a fk_offload. */
extern const fk_handler fk_offload_handler;

/* A stage that runs the stage with these fields on `executor`. It lasts as long as its block. */
#define FK_OFFLOAD(executor, ...)                                                                  \
    {                                                                                              \
        .handler = &fk_offload_handler, .cfg = &(const fk_offload)                                 \
        {                                                                                          \
            (executor),                                                                            \
            {                                                                                      \
                __VA_ARGS__                                                                        \
            }                                                                                      \
        }                                                                                          \
    }

#ifdef __cplusplus
}
#endif

#endif
