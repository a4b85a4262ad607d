/*
 * Saving a channel as bytes, and restoring it in another process or program.
 *
 * Pointers cannot travel, so the pipeline is not saved. The new worker builds its listener's
 * pipeline as for a new connection, and each handler then gets the state that was saved under its
 * name. The saved bytes, whose layout crosses upgrades, are numbers and length-prefixed fields:
 *
 *     FK__CHANNEL_STATE_VERSION
 *     for each of the listener's stages: 1, its name; then 0
 *     for each handler, from the far end to the head, a record:
 *         its name, the time to its deadline, what on_save wrote, its decoder's input
 *
 * The saved pipeline may have been edited, as when HTTP gives way to WebSocket. Restoring repeats
 * the edits in three steps:
 *
 *   1. The head gets the last record. Its unsent output then goes out even if the rest fails.
 *   2. From the head onwards, each handler gets a record of its name. Its on_restore may add or
 *      replace handlers, and those get their records in turn.
 *   3. Handlers that no record names had been removed, and are removed again. What remains must
 *      match the records one to one and in order, or the restore fails.
 *
 * Each handler then gets on_restored, and may make new edits.
 *
 * Saving changes nothing, since the move may yet fail: the old channel goes on until
 * fk_channel_leave().
 */
#include "lib/pipeline/migration.h"

#include "lib/pipeline/decoder.h"
#include "lib/pipeline/edit.h"
#include "lib/pipeline/event.h"

#include <fyke/log.h>
#include <fyke/migration.h>
#include <fyke/offload.h>

#include <errno.h>
#include <sys/param.h>

enum { MAX_RECORDS = 64, LENGTH_SIZE = sizeof(uint64_t) };

struct record {
    fk_bytes name, state, input;
    fk_time time_left;
    fk_ctx *owner; /* the context that was last restored from it */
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

const fk_handler *fk__saving_handler(const fk_ctx *ctx)
{
    return fk__is_held(ctx) ? ((const fk_offload *)ctx->cfg)->stage.handler : ctx->handler;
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

static void finish_call(fk_ctx *ctx, fk__stall_call outer)
{
    ctx->running = false;
    fk__stall_set_handler(outer);
    if (fk__is_removed(ctx))
        fk__event_finish_removal(ctx);
}

int fk__handler_save(fk_ctx *ctx, fk_buf *state)
{
    fk__stall_call outer = fk__event_begin(ctx, FK__SAVE);

    ctx->running = true;
    int err = ctx->handler->on_save(ctx, state);
    finish_call(ctx, outer);
    return err;
}

int fk__handler_restore(fk_ctx *ctx, int (*restore)(fk_ctx *, fk_bytes), fk_bytes state)
{
    if (!restore || fk__is_removed(ctx))
        return 0;

    fk__stall_call outer = fk__event_begin(ctx, FK__RESTORE);
    ctx->running = true;
    int err = restore(ctx, state);
    finish_call(ctx, outer);
    return err;
}

int fk__decoder_save_field(fk_ctx *ctx, fk_buf *state)
{
    return save_field(ctx, ctx->handler->on_decode ? fk__decoder_save : NULL, state);
}

static int save_record(fk_ctx *ctx, fk_buf *state)
{
    fk_time now = fk_loop_now(fk_loop_of(ctx));

    fk_save_bytes(state, name_of(ctx));
    fk_save_number(state,
                   (uint64_t)(ctx->deadline == FK_NEVER ? FK_NEVER : MAX(ctx->deadline - now, 0)));
    int err = save_field(ctx, fk__handler_save, state);
    return err ? err : fk__decoder_save_field(ctx, state);
}

static bool all_can_save(const fk__channel *channel)
{
    size_t count = 0;

    for (const fk_ctx *ctx = &channel->head; ctx; ctx = fk__after(ctx))
        if (!fk__is_removed(ctx) && (!fk__saving_handler(ctx)->on_save || ++count > MAX_RECORDS))
            return false;
    return true;
}

/* The application is asked first: it is the likeliest to refuse, and the cheapest to ask. */
int fk_channel_save(fk_ctx *head, const fk_stage *pipeline, fk_buf *state)
{
    int err = all_can_save(head->channel) ? 0 : -ENOTSUP;

    fk_save_number(state, FK__CHANNEL_STATE_VERSION);
    for (const fk_stage *stage = pipeline; stage && stage->handler; stage++) {
        fk_save_number(state, true);
        fk_save_bytes(state, name_of_stage(stage));
    }
    fk_save_number(state, false);

    for (fk_ctx *ctx = head->prev; ctx && !err; ctx = ctx == head ? NULL : ctx->prev)
        err = fk__is_removed(ctx) ? 0 : save_record(ctx, state);
    if (!fk_is_open(head))
        return -EPIPE;
    return !err && state->failed ? -EAGAIN : err;
}

static int save_without_stages(fk_ctx *head, fk_buf *state)
{
    return fk_channel_save(head, NULL, state);
}

/* One that has closed meanwhile will soon be gone. */
int fk__channel_save_field(fk_ctx *head, fk_buf *state)
{
    int err = save_field(head, save_without_stages, state);

    return err == -EPIPE ? -EAGAIN : err;
}

void fk__channel_set_move_state(fk_ctx *head, fk__move_state state)
{
    fk__channel *channel = head->channel;
    fk__move_state before = channel->move;

    if (before == state || before >= FK__MOVE_REFUSED)
        return;
    channel->move = state;
    for (fk__child *child = fk__first_child(channel); child; child = LIST_NEXT(child, link))
        child->channel.move = fk__child_move_state(channel);
    if (state == FK__MOVE_PAUSED)
        channel->pauses++;
    else if (before == FK__MOVE_PAUSED)
        fk__channel_end_pause(channel);
}

void fk_channel_leave(fk_ctx *head)
{
    head->channel->move = FK__MOVE_DONE;
    head->channel->state = FK__CHANNEL_INACTIVE; /* so neither on_error nor on_inactive is fired */
    fk_abort(head);
}

/* Reads the names of the old listener's stages. Returns whether the new one has the same. */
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
        record->owner = NULL;
    }
    return fk_restored_all(saved) && records->count > 0;
}

/* Names the handler, since the caller learns only that the state does not fit. */
static int refuse(const struct record *record, const char *cause)
{
    fk_log(FK_LOG_WARN, "handler \"%.*s\" %s", (int)record->name.len, record->name.ptr, cause);
    return -EPROTO;
}

static int give_state(const struct record *record, int (*restore)(fk_ctx *, fk_bytes))
{
    int err = fk__handler_restore(record->owner, restore, record->state);

    if (err == -EPROTO)
        return refuse(record,
                      "cannot read its saved state; a new format needs a new state_version");
    return err;
}

static int restore_handler(fk_ctx *ctx, struct record *record)
{
    const fk_handler *handler = ctx->handler;

    record->owner = ctx;
    if (!handler->on_save)
        return refuse(record, "has no on_save");
    if (!handler->on_restore && record->state.len)
        return refuse(record, "saved a state, but has no on_restore");
    if (fk__saving_handler(ctx)->on_deadline)
        fk_set_deadline(ctx, record->time_left);
    return give_state(record, handler->on_restore);
}

/*
 * The free record of this name that is nearest to the head. A record is free again once its owner
 * has been replaced. NULL if there is none, or if the context already has its record.
 */
static struct record *record_for(const fk_ctx *ctx, struct records *records)
{
    struct record *found = NULL;

    for (size_t i = 0; i < records->count && !fk__is_removed(ctx); i++) {
        struct record *record = &records->items[i];
        if (record->owner == ctx)
            return NULL;
        if ((!record->owner || fk__is_removed(record->owner)) &&
            fk_equal(record->name, name_of(ctx)))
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

static bool has_record(const fk_ctx *ctx, const struct records *records)
{
    for (size_t i = 0; i < records->count; i++)
        if (fk_equal(records->items[i].name, name_of(ctx)))
            return true;
    return false;
}

/*
 * Step 3. If more handlers have one name than records do, one of them may have been given another's
 * state, so that fails too. Decoders get their input only now, when the pipeline is complete.
 */
static int match_pipeline(fk__channel *channel, const struct records *records)
{
    size_t left = records->count;

    for (fk_ctx *ctx = &channel->head; ctx; ctx = fk__after(ctx)) {
        if (!has_record(ctx, records))
            fk__context_remove(ctx);
        if (ctx->state >= FK__CONTEXT_LEAVING)
            continue;
        if (left == 0 || records->items[--left].owner != ctx)
            return -EPROTO;

        fk_bytes input = records->items[left].input;
        int err = input.len ? fk__decoder_restore(ctx, input) : 0;
        if (err)
            return err;
    }
    return left == 0 ? 0 : -EPROTO;
}

static int restore(fk__channel *channel, const fk_stage *stages, fk_bytes state)
{
    fk_saved saved = { .rest = state };
    struct records records;

    if (fk_restore_number(&saved) != FK__CHANNEL_STATE_VERSION)
        return -EPROTO;
    bool same_stages = read_same_stages(&saved, stages);
    if (!read_records(&saved, &records))
        return -EPROTO;

    channel->restoring_head = true;
    int err = restore_handler(&channel->head, &records.items[records.count - 1]);
    channel->restoring_head = false;
    if (!err)
        err = same_stages ? restore_handlers(channel, &records) : -EPROTO;
    if (!err)
        err = match_pipeline(channel, &records);
    for (size_t i = records.count; i-- > 0 && !err;)
        err = give_state(&records.items[i], records.items[i].owner->handler->on_restored);

    const fk__children *children = FK_ATTRIBUTE(fk__children, &channel->head);
    if (!err && children && children->restore)
        err = children->restore(children->owner, children->state);
    return err;
}

int fk_channel_restore(fk_ctx *head, const fk_stage *pipeline, fk_bytes state)
{
    fk__channel *channel = head->channel;

    channel->active = true;
    int err = restore(channel, pipeline, state);
    if (err) {
        channel->active = false; /* some handlers were never restored, so none gets on_inactive */
        if (!fk_channel_has_ended(head))
            fk__event_notify(head, FK__CLOSE);
        return err;
    }
    fk__complete_active(head);
    fk__channel_resume_later(channel); /* the decoders' saved input goes before any new read */
    return 0;
}
