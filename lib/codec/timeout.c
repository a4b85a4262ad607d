/* The read and write timeouts, like Netty's ReadTimeoutHandler and WriteTimeoutHandler. */
#include "lib/codec/options.h"

#include <fyke/buf.h>
#include <fyke/completion.h>
#include <fyke/migration.h>
#include <fyke/timeout.h>

enum { VERSION = 1, DEFAULT_SECONDS = 60 };

struct reader {
    bool finished; /* the input has ended, or the time has run out */
};

struct writer {
    fk_buf deadlines; /* an fk_time for each unfinished write, the oldest first */
};

static fk_time timeout_of(const fk_ctx *ctx)
{
    const fk_timeout_options *options = fk_config(ctx);

    return options && options->timeout ? options->timeout : FK_SECONDS(DEFAULT_SECONDS);
}

static int check_options(fk_ctx *ctx, const void *cfg)
{
    (void)cfg;
    return timeout_of(ctx) < 0 ? fk__bad_options("timeout", "it is negative") : 0;
}

static int reader_added(fk_ctx *ctx, const void *cfg)
{
    int err = check_options(ctx, cfg);

    if (!err && fk_is_active(ctx))
        fk_set_deadline(ctx, timeout_of(ctx));
    return err;
}

static void reader_active(fk_ctx *ctx)
{
    fk_set_deadline(ctx, timeout_of(ctx));
    fk_fire_active(ctx);
}

static void reader_read(fk_ctx *ctx, fk_msg msg)
{
    fk_set_deadline(ctx, timeout_of(ctx));
    fk_fire_read(ctx, msg);
}

static void reader_input_end(fk_ctx *ctx)
{
    ((struct reader *)fk_state(ctx))->finished = true;
    fk_fire_input_end(ctx);
}

/* A paused channel is not timed out, since its input may be waiting unread. */
static void reader_deadline(fk_ctx *ctx)
{
    struct reader *reader = fk_state(ctx);

    if (reader->finished || !fk_is_open(ctx))
        return;
    if (fk_is_paused(ctx)) {
        fk_set_deadline(ctx, timeout_of(ctx));
        return;
    }
    reader->finished = true;
    fk_fire_error(ctx, -ETIMEDOUT);
    fk_close(fk_pipeline_end(ctx));
}

static int reader_save(fk_ctx *ctx, fk_buf *state)
{
    fk_save_number(state, VERSION);
    fk_save_number(state, ((struct reader *)fk_state(ctx))->finished);
    return 0;
}

static int reader_restore(fk_ctx *ctx, fk_bytes state)
{
    fk_saved saved = { .rest = state };
    bool known = fk_restore_number(&saved) == VERSION;

    ((struct reader *)fk_state(ctx))->finished = fk_restore_number(&saved);
    return known && fk_restored_all(&saved) ? 0 : -EPROTO;
}

fk_stage fk_read_timeout(const fk_timeout_options *options)
{
    static const fk_handler handler = {
        .name = "read timeout",
        .config_size = sizeof(fk_timeout_options),
        .state_size = sizeof(struct reader),
        .on_added = reader_added,
        .on_active = reader_active,
        .on_read = reader_read,
        .on_input_end = reader_input_end,
        .on_deadline = reader_deadline,
        .on_save = reader_save,
        .on_restore = reader_restore,
        .state_version = VERSION,
    };

    return (fk_stage){ .handler = &handler, .cfg = options };
}

static void wait_for_oldest(fk_ctx *ctx, fk_buf *deadlines)
{
    fk_time oldest;

    if (fk_buf_len(deadlines) == 0) {
        fk_buf_clear(deadlines);
        fk_set_deadline(ctx, FK_NEVER);
        return;
    }
    memcpy(&oldest, deadlines->start, sizeof oldest);
    fk_set_deadline(ctx, oldest - fk_loop_now(fk_loop_of(ctx)));
}

static void writer_written(fk_ctx *ctx, int result)
{
    struct writer *writer = fk_state(ctx);

    (void)result;
    fk_buf_consume(&writer->deadlines, sizeof(fk_time));
    wait_for_oldest(ctx, &writer->deadlines);
}

static void expect_written_by(fk_ctx *ctx, fk_time deadline)
{
    struct writer *writer = fk_state(ctx);

    fk_buf_put(&writer->deadlines, fk_view(&deadline, sizeof deadline));
    if (writer->deadlines.failed) {
        fk_fail(ctx, -ENOMEM);
        return;
    }
    wait_for_oldest(ctx, &writer->deadlines);
    fk_then(ctx, fk_when_written(ctx), writer_written);
}

static void writer_write(fk_ctx *ctx, fk_msg msg)
{
    fk_write(ctx, msg);
    if (fk_is_open(ctx) && timeout_of(ctx) != FK_NEVER)
        expect_written_by(ctx, fk_time_after(fk_loop_now(fk_loop_of(ctx)), timeout_of(ctx)));
}

/* The unfinished writes are saved as one, with the newest deadline, or 0 if there are none. */
static int writer_save(fk_ctx *ctx, fk_buf *state)
{
    const fk_buf *deadlines = &((struct writer *)fk_state(ctx))->deadlines;
    fk_time newest = 0;

    if (fk_buf_len(deadlines) > 0)
        memcpy(&newest, deadlines->end - sizeof newest, sizeof newest);
    fk_save_number(state, VERSION);
    fk_save_number(state, (uint64_t)newest);
    return 0;
}

static int writer_restore(fk_ctx *ctx, fk_bytes state)
{
    fk_saved saved = { .rest = state };
    bool known = fk_restore_number(&saved) == VERSION;
    fk_time newest = (fk_time)fk_restore_number(&saved);

    if (!known || !fk_restored_all(&saved))
        return -EPROTO;
    if (newest)
        expect_written_by(ctx, newest);
    return 0;
}

static void writer_deadline(fk_ctx *ctx)
{
    fk_fail(ctx, -ETIMEDOUT);
}

static void writer_removed(fk_ctx *ctx)
{
    fk_buf_clear(&((struct writer *)fk_state(ctx))->deadlines);
}

fk_stage fk_write_timeout(const fk_timeout_options *options)
{
    static const fk_handler handler = {
        .name = "write timeout",
        .config_size = sizeof(fk_timeout_options),
        .state_size = sizeof(struct writer),
        .on_added = check_options,
        .on_removed = writer_removed,
        .on_write = writer_write,
        .on_deadline = writer_deadline,
        .on_save = writer_save,
        .on_restore = writer_restore,
        .state_version = VERSION,
    };

    return (fk_stage){ .handler = &handler, .cfg = options };
}
