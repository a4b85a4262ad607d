/*
 * The idle detector, like Netty's IdleStateHandler. Activity only stores a later due time. The
 * deadline is not moved: when it runs out early, it is set again for the time that is stored.
 */
#include "lib/codec/options.h"

#include <fyke/completion.h>
#include <fyke/idle.h>
#include <fyke/migration.h>
#include <fyke/socket.h>

#include <assert.h>
#include <sys/param.h>

enum { VERSION = 1, KINDS = FK_IDLE_ALL + 1 };

struct detector {
    fk_time due[KINDS];
    size_t queued[KINDS]; /* the socket's queued output when each kind was last due */
    bool fired[KINDS];    /* since the last activity */
    bool awaits_write;    /* a future for earlier writes is pending */
    bool wrote_since;     /* that future was made */
};

const fk_type fk_idle_type = { .name = "idle", .size = sizeof(fk_idle) };

static fk_time next_due(fk_ctx *ctx, fk_idle_kind kind)
{
    const fk_idle_options *options = fk_config(ctx);
    fk_time period = (fk_time[]){ options->reader, options->writer, options->all }[kind];

    return period ? fk_time_after(fk_loop_now(fk_loop_of(ctx)), MAX(period, FK_MS(1))) : FK_NEVER;
}

static void note_activity(fk_ctx *ctx, fk_idle_kind activity)
{
    struct detector *detector = fk_state(ctx);

    for (fk_idle_kind kind = 0; kind < (fk_idle_kind)KINDS; kind++) {
        if (kind == activity || kind == FK_IDLE_ALL || activity == FK_IDLE_ALL) {
            detector->due[kind] = next_due(ctx, kind);
            detector->fired[kind] = false;
        }
    }
}

static void wait_for_next(fk_ctx *ctx)
{
    const fk_time *due = ((struct detector *)fk_state(ctx))->due;
    fk_time next = MIN(due[FK_IDLE_ALL], MIN(due[FK_IDLE_READER], due[FK_IDLE_WRITER]));

    if (next != FK_NEVER)
        fk_set_deadline(ctx, next - fk_loop_now(fk_loop_of(ctx)));
}

static void start(fk_ctx *ctx)
{
    note_activity(ctx, FK_IDLE_ALL);
    wait_for_next(ctx);
}

static int on_added(fk_ctx *ctx, const void *cfg)
{
    const fk_idle_options *options = cfg;

    if (options->reader < 0 || options->writer < 0 || options->all < 0)
        return fk__bad_options("idle detector", "a period is negative");
    if (fk_is_active(ctx))
        start(ctx);
    return 0;
}

static void on_active(fk_ctx *ctx)
{
    start(ctx);
    fk_fire_active(ctx);
}

static void on_read(fk_ctx *ctx, fk_msg msg)
{
    note_activity(ctx, FK_IDLE_READER);
    fk_fire_read(ctx, msg);
}

static void on_written(fk_ctx *ctx, int result)
{
    struct detector *detector = fk_state(ctx);

    if (result < 0)
        return;
    note_activity(ctx, FK_IDLE_WRITER);
    detector->awaits_write = detector->wrote_since;
    detector->wrote_since = false;
    if (detector->awaits_write)
        fk_then(ctx, fk_when_written(ctx), on_written);
}

/* One future at a time serves any number of writes. */
static void on_write(fk_ctx *ctx, fk_msg msg)
{
    const fk_idle_options *options = fk_config(ctx);
    struct detector *detector = fk_state(ctx);

    fk_write(ctx, msg);
    if (detector->awaits_write) {
        detector->wrote_since = true;
    } else if (options->writer || options->all) {
        detector->awaits_write = true;
        fk_then(ctx, fk_when_written(ctx), on_written);
    }
}

static bool output_has_moved(fk_ctx *ctx, fk_idle_kind kind)
{
    const fk_idle_options *options = fk_config(ctx);
    struct detector *detector = fk_state(ctx);
    size_t before = detector->queued[kind];

    if (options->observe_output && kind != FK_IDLE_READER)
        detector->queued[kind] = fk_queued_output(ctx);
    return detector->queued[kind] != before;
}

/* One event a call, since whoever gets it may close the channel or remove the detector. */
static void on_deadline(fk_ctx *ctx)
{
    struct detector *detector = fk_state(ctx);
    fk_idle_kind kind = FK_IDLE_READER;

    if (!fk_is_open(ctx))
        return;
    while (kind < FK_IDLE_ALL && detector->due[kind] > fk_loop_now(fk_loop_of(ctx)))
        kind++;
    if (detector->due[kind] > fk_loop_now(fk_loop_of(ctx))) {
        wait_for_next(ctx);
        return;
    }

    fk_idle idle = { kind, !detector->fired[kind] };
    detector->fired[kind] = true;
    detector->due[kind] = next_due(ctx, kind);
    wait_for_next(ctx);
    if (!output_has_moved(ctx, kind) || idle.first)
        fk_fire_event(ctx, FK_MSG(fk_idle, &idle));
}

/* All workers share one clock, so due times need no conversion. */
static int on_save(fk_ctx *ctx, fk_buf *state)
{
    const struct detector *detector = fk_state(ctx);

    fk_save_number(state, VERSION);
    for (int kind = 0; kind < KINDS; kind++) {
        fk_save_number(state, (uint64_t)detector->due[kind]);
        fk_save_number(state, detector->fired[kind]);
    }
    fk_save_number(state, detector->awaits_write);
    return 0;
}

/* The new worker may have shorter periods, or none. */
static int on_restore(fk_ctx *ctx, fk_bytes state)
{
    struct detector *detector = fk_state(ctx);
    fk_saved saved = { .rest = state };
    bool known = fk_restore_number(&saved) == VERSION;

    for (fk_idle_kind kind = 0; kind < (fk_idle_kind)KINDS; kind++) {
        fk_time due = (fk_time)fk_restore_number(&saved);
        fk_time latest = next_due(ctx, kind);
        detector->due[kind] = latest == FK_NEVER ? FK_NEVER : MIN(due, latest);
        detector->fired[kind] = fk_restore_number(&saved);
    }
    detector->awaits_write = fk_restore_number(&saved);
    if (detector->awaits_write)
        fk_then(ctx, fk_when_written(ctx), on_written);
    wait_for_next(ctx);
    return known && fk_restored_all(&saved) ? 0 : -EPROTO;
}

fk_stage fk_idle_detector(const fk_idle_options *options)
{
    static const fk_idle_options defaults;
    static const fk_handler handler = {
        .name = "idle",
        .config_size = sizeof(fk_idle_options),
        .state_size = sizeof(struct detector),
        .on_added = on_added,
        .on_active = on_active,
        .on_read = on_read,
        .on_write = on_write,
        .on_deadline = on_deadline,
        .on_save = on_save,
        .on_restore = on_restore,
        .state_version = VERSION,
    };

    return (fk_stage){ .handler = &handler, .cfg = options ? options : &defaults };
}

void fk_idle_reset(fk_ctx *detector, fk_idle_kind kind)
{
    assert(kind <= FK_IDLE_ALL && "activity is of the reader, the writer or all");
    note_activity(detector, kind);
}
