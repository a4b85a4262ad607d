/* Writing more than should be in memory at once: a chunk at a time, as the peer takes it. */
#ifndef FYKE_CHUNKED_H
#define FYKE_CHUNKED_H

#include <fyke/pipeline.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Zero is the default in each field. FK_NEVER turns the timeout off. */
typedef struct {
    size_t chunk_size;     /* 8 KiB */
    size_t max_queued;     /* a write that finds more than this waiting is -ENOBUFS; 64 MiB */
    fk_time close_timeout; /* for a close that waits on a source with no data; 60 s */
    uint64_t reserved_[2];
} fk_chunked_options;

/*
 * Turns sources and file regions into fk_bytes, for as long as the channel is writable. Named
 * "chunked". `options` may be NULL.
 *
 * Later writes wait their turn. So does fk_close(), which meanwhile pauses the channel; to stop a
 * source short, use fk_abort(). A source that fails would leave a gap in the stream, so the channel
 * fails with it; likewise with -ENODATA if a file is too short, and with -ECANCELED if the handler
 * is removed while anything waits. A close fails with -ETIMEDOUT after close_timeout.
 *
 * File regions move to another worker with their channel. A source has to finish first.
 */
fk_stage fk_chunked_writer(const fk_chunked_options *options);

typedef struct {
    /*
     * Puts up to `size` bytes in `room`, and returns how many; or 0 at the end; or -EAGAIN if it is
     * dry for now, in which case fk_flush() has it asked again; or another -errno.
     */
    ssize_t (*read)(void *arg, char *room, size_t size);

    /* Last, and exactly once: with 0 if every chunk was passed on, or -errno. It may be NULL. */
    void (*done)(void *arg, int err);
    void *arg;
} fk_source;

/*
 * Writes all that `source` gives, through a chunked writer that comes before `ctx`. The struct is
 * copied. Its functions run on the loop, and may be called before this returns.
 */
void fk_write_source(fk_ctx *ctx, const fk_source *source);

#ifdef __cplusplus
}
#endif

#endif
