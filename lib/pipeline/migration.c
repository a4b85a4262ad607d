/*
 * A saved channel is a version, the names of its listener's stages, and then a record for each
 * handler, from the far end to the head.
 */
#include "lib/pipeline/migration.h"

#include "lib/loop/stall.h"
#include "lib/pipeline/completion.h"
#include "lib/pipeline/decoder.h"
#include "lib/pipeline/edit.h"
#include "lib/pipeline/event.h"

#include <fyke/migration.h>

#include <errno.h>
#include <sys/param.h>

enum { MAX_RECORDS = 64, LENGTH_SIZE = sizeof(uint64_t) };

struct record {
    fk_bytes name, state, input;
    fk_time time_left;
    fk_ctx *taker;
};

struct records {
    struct record items[MAX_RECORDS];
    size_t count;
};

static fk_bytes as_name(const char *name)
{
    return fk_text(name ? name : "");
}

static fk_bytes name_of(const fk_ctx *ctx)
{
    return as_name(fk__context_name(ctx));
}

static fk_bytes name_of_stage(const fk_stage *stage)
{
    return as_name(stage->name ? stage->name : stage->handler->name);
}

/* Makes a field, as fk_save_bytes() does, of whatever `save` appends. */
static int save_field(fk_ctx *ctx, int (*save)(fk_ctx *, fk_buf *), fk_buf *state)
{
    fk_save_number(state, 0);
    size_t start = fk_buf_len(state);
    int err = save ? save(ctx, state) : 0;

    if (!state->failed)
        fk_store_le(state->start + start - LENGTH_SIZE, LENGTH_SIZE, fk_buf_len(state) - start);
    return err;
}

static void finish_call(fk_ctx *ctx, const char *outer)
{
    ctx->running = false;
    fk__stall_blame(outer);
    if (ctx->removed)
        fk__event_finish_removal(ctx);
}

static int save_record(fk_ctx *ctx, fk_buf *state)
{
    fk_time now = fk_loop_now(fk_loop_of(ctx));

    fk_save_bytes(state, name_of(ctx));
    fk_save_number(state,
                   (uint64_t)(ctx->deadline == FK_NEVER ? FK_NEVER : MAX(ctx->deadline - now, 0)));
    const char *outer = fk__stall_blame(ctx->handler->name);
    ctx->running = true;
    int err = save_field(ctx, ctx->handler->on_save, state);
    finish_call(ctx, outer);
    return err ? err : save_field(ctx, ctx->handler->on_decode ? fk__decoder_save : NULL, state);
}

static bool all_opt_in(const fk__channel *channel)
{
    size_t count = 0;

    for (const fk_ctx *ctx = &channel->head; ctx; ctx = fk__after(ctx))
        if (!ctx->removed && (!ctx->handler->on_save || ++count > MAX_RECORDS))
            return false;
    return true;
}

/* The application is asked first: it is the likeliest to refuse, and the cheapest to ask. */
int fk__channel_save(fk__channel *channel, const fk_stage *stages, fk_buf *state)
{
    int err = all_opt_in(channel) ? 0 : -ENOTSUP;

    fk_save_number(state, FK__CHANNEL_STATE_VERSION);
    for (const fk_stage *stage = stages; stage && stage->handler; stage++) {
        fk_save_number(state, true);
        fk_save_bytes(state, name_of_stage(stage));
    }
    fk_save_number(state, false);

    for (fk_ctx *ctx = channel->head.prev; ctx != &channel->head && !err; ctx = ctx->prev)
        err = ctx->removed ? 0 : save_record(ctx, state);
    if (!err)
        err = save_record(&channel->head, state);
    if (channel->closing)
        return -EPIPE;
    return !err && state->failed ? -EAGAIN : err;
}

void fk__channel_leave(fk__channel *channel)
{
    channel->moved = channel->end_fired = true;
    fk_abort(&channel->head);
}

static bool read_same_stages(fk_saved *saved, const fk_stage *stage)
{
    bool same = true;

    while (fk_restore_number(saved)) {
        fk_bytes name = fk_restore_bytes(saved);
        same = same && stage && stage->handler && fk_equal(name, name_of_stage(stage++));
    }
    return same && !(stage && stage->handler);
}

static bool read_records(fk_saved *saved, struct records *records)
{
    for (records->count = 0; saved->rest.len && records->count < MAX_RECORDS; records->count++) {
        struct record *record = &records->items[records->count];
        record->name = fk_restore_bytes(saved);
        record->time_left = (fk_time)fk_restore_number(saved);
        record->state = fk_restore_bytes(saved);
        record->input = fk_restore_bytes(saved);
        record->taker = NULL;
    }
    return fk_restored_all(saved) && records->count > 0;
}

static int restore_handler(fk_ctx *ctx, struct record *record)
{
    const fk_handler *handler = ctx->handler;

    record->taker = ctx;
    if (!handler->on_save || (!handler->on_restore && record->state.len))
        return -EPROTO;
    if (handler->on_deadline)
        fk_set_deadline(ctx, record->time_left);
    if (!handler->on_restore)
        return 0;

    const char *outer = fk__stall_blame(ctx->handler->name);
    ctx->running = true;
    int err = handler->on_restore(ctx, record->state);
    finish_call(ctx, outer);
    return err;
}

/* The first record of its name that no handler in the pipeline has, unless it has one; or NULL. */
static struct record *record_for(const fk_ctx *ctx, struct records *records)
{
    struct record *found = NULL;

    for (size_t i = 0; i < records->count && !ctx->removed; i++) {
        struct record *record = &records->items[i];
        if (record->taker == ctx)
            return NULL;
        if ((!record->taker || record->taker->removed) && fk_equal(record->name, name_of(ctx)))
            found = record;
    }
    return found;
}

/* Any on_restore may add a handler anywhere, so the search starts again after each. */
static int restore_handlers(fk__channel *channel, struct records *records)
{
    int err = 0;

    for (fk_ctx *ctx = &channel->head; ctx && !err;) {
        struct record *record = record_for(ctx, records);
        err = record ? restore_handler(ctx, record) : 0;
        ctx = record ? &channel->head : fk__after(ctx);
    }
    return err;
}

static bool is_named(const fk_ctx *ctx, const struct records *records)
{
    for (size_t i = 0; i < records->count; i++)
        if (fk_equal(records->items[i].name, name_of(ctx)))
            return true;
    return false;
}

/* A namesake that is left over may be the one that another's state was meant for. */
static int complete_pipeline(fk__channel *channel, const struct records *records)
{
    size_t left = records->count;

    for (fk_ctx *ctx = &channel->head; ctx; ctx = fk__after(ctx)) {
        if (!is_named(ctx, records))
            fk__context_remove(ctx);
        if (ctx->removed || ctx->leaving)
            continue;
        if (left == 0 || records->items[--left].taker != ctx)
            return -EPROTO;

        fk_bytes input = records->items[left].input;
        int err = input.len ? fk__decoder_restore(ctx, input) : 0;
        if (err)
            return err;
    }
    return left == 0 ? 0 : -EPROTO;
}

/* The head is restored even if the rest does not fit, since it has output to send. */
static int restore(fk__channel *channel, const fk_stage *stages, fk_bytes state)
{
    fk_saved saved = { .rest = state };
    struct records records;

    if (fk_restore_number(&saved) != FK__CHANNEL_STATE_VERSION)
        return -EPROTO;
    bool same_stages = read_same_stages(&saved, stages);
    if (!read_records(&saved, &records))
        return -EPROTO;

    int err = restore_handler(&channel->head, &records.items[records.count - 1]);
    if (!err)
        err = same_stages ? restore_handlers(channel, &records) : -EPROTO;
    return err ? err : complete_pipeline(channel, &records);
}

int fk__channel_restore(fk__channel *channel, const fk_stage *stages, fk_bytes state)
{
    channel->active = true;
    int err = restore(channel, stages, state);
    if (err) {
        channel->active = false; /* some handlers never began, and must not hear of an end */
        fk__event_notify(&channel->head, FK__CLOSE);
        return err;
    }
    fk__completions_activate(channel);
    channel->waking = true; /* the decoders' own input comes before the socket's */
    fk__channel_wake(channel);
    return 0;
}
