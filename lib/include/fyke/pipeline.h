/* Describing a pipeline, and editing one while events flow. `ctx` is any context of the channel. */
#ifndef FYKE_PIPELINE_H
#define FYKE_PIPELINE_H

#include <fyke/handler.h>

#ifdef __cplusplus
extern "C" {
#endif

/*
 * A handler to add. The options of the library's stages, and any `cfg` whose handler has a
 * `config_size`, are copied with the text and lists that they point to, by the call that takes the
 * stage. Static options, and those given to fk_serve(), are read in place, so they can be filled in
 * later. The handler, the name and any other `cfg` are not copied, and must outlive the channel.
 */
typedef struct {
    const fk_handler *handler;
    const void *cfg;
    const char *name; /* for finding it later, and unique in its pipeline; NULL is the handler's */
} fk_stage;

/*
 * A list of stages, from the socket's side to the application's. It lasts as long as its block.
 * C++ would end it with the statement, so it has classes for this in fyke/cxx.hpp.
 */
#ifndef __cplusplus
#define FK_PIPELINE(...) ((const fk_stage[]){ __VA_ARGS__, { .handler = NULL } })
#endif

/*
 * An initializer builds a pipeline that differs from channel to channel. Its stage calls `run`,
 * which adds handlers, and then removes itself. If `run` returns -errno, so does adding the stage.
 */
typedef struct {
    int (*run)(fk_ctx *ctx, void *arg);
    void *arg;
} fk_initializer;

/* Its cfg is a fk_initializer. */
extern const fk_handler fk_initializer_handler;

#define FK_INITIALIZER(run, arg)                                                                   \
    {                                                                                              \
        .handler = &fk_initializer_handler, .cfg = &(const fk_initializer)                         \
        {                                                                                          \
            (run), (arg)                                                                           \
        }                                                                                          \
    }

/*
 * Each adds a handler and calls its on_added; earlier events are not replayed. "First" is just
 * after the socket. They return 0, -EEXIST if the stage's own name is taken, -ENOENT if no handler
 * is called `name`, -EINVAL for a stage without a handler, -EPIPE if the channel has ended,
 * -ENOMEM, or what on_added returned.
 */
int fk_pipeline_add_first(fk_ctx *ctx, fk_stage stage);
int fk_pipeline_add_last(fk_ctx *ctx, fk_stage stage);
int fk_pipeline_add_before(fk_ctx *ctx, const char *name, fk_stage stage);
int fk_pipeline_add_after(fk_ctx *ctx, const char *name, fk_stage stage);

/*
 * Adds a handler in the place of another, and then removes that one. What the old one still passes
 * on, either way, goes to the new one. On failure, as for adding, the old one stays.
 */
int fk_pipeline_replace(fk_ctx *ctx, const char *name, fk_stage stage);

/* Removes the handler called `name`. Returns 0 or -ENOENT. */
int fk_pipeline_remove(fk_ctx *ctx, const char *name);

/*
 * Removes this handler. It gets no more events, but can still pass them on. Its on_removed is
 * called as soon as none of its functions is running.
 */
void fk_remove(fk_ctx *ctx);

/* The first handler called `name`, or NULL. */
fk_ctx *fk_pipeline_find(const fk_ctx *ctx, const char *name);

/* The pipeline's end: what is written, closed or fired from there passes every handler. */
fk_ctx *fk_pipeline_end(const fk_ctx *ctx);

/*
 * On an HTTP/2 stream: the context on the connection of which this one is a copy. Otherwise `ctx`.
 * Its fk_state() is shared by the connection's streams and outlasts them, so keep limits for the
 * whole connection there. In a move, it is saved and restored before any stream.
 */
fk_ctx *fk_connection_context(fk_ctx *ctx);

#ifdef __cplusplus
}
#endif

#endif
